"""Background jobs and shared state for Python."""
