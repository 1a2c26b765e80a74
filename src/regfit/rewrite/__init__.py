"""PTX-to-PTX passes. Each is a frozen value that prints as text."""
