"""The rules for retries, limits, schedules, retention and statistics. None of them touches a store."""
