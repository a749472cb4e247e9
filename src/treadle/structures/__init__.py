"""Shared state: the key-value store, priority queues and pipes."""
