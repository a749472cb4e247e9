"""Each feature as one call, and the ways of making it."""
