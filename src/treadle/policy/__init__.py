"""Decisions, as pure functions: time is passed in."""
