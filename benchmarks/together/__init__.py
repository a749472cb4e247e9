"""What the section "together" runs in other processes."""
