"""Tasks: defining them, enqueueing them, and what they see while they run."""
