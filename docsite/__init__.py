"""Writes the manual's generated pages, and builds its site."""
