"""Timings, as ratios to a peer or a baseline in the same run. `make bench ARGS=--help` says how to run them."""
