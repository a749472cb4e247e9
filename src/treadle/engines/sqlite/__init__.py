"""The engine for sqlite:// and memory://."""
