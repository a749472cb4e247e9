"""Publishes a worker's heartbeat, logs, events and metrics. They are buffered, and stored by a background thread."""
