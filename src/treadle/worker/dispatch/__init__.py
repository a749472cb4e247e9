"""Talks to the store for a worker: reports outcomes, renews the lease and claims jobs."""
