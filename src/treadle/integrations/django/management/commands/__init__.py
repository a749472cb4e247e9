"""Treadle's management commands."""
