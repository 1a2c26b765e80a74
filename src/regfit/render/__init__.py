"""Show results: in a terminal, and as JSON."""
