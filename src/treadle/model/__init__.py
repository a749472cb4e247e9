"""Plain data: job records, states, errors and limits."""
