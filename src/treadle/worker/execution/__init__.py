"""Runs claimed jobs: slots, threads and the event loop, timeouts, and each attempt's outcome."""
