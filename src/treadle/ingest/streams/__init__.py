"""Streams: generators that feed tasks, with one runner across all workers."""
