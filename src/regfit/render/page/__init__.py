"""A result as one HTML page. Python words and arranges it; the scripts in `assets` only draw it."""
