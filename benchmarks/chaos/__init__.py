"""Jobs under random faults, checked against a ledger outside the store. The fault tests share its parts."""
