"""Optional modules for other frameworks. Each has an extra of the same name."""
