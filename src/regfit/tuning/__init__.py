"""Find the fastest variant of a kernel by timing candidates in the place of one of its real launches."""
