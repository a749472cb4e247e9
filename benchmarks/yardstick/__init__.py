"""Treadle beside other job queues, on the same work, in one run."""
