"""Query parsing and search."""
