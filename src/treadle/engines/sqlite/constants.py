"""The numbers that the SQL files write as `$NAME`, apart from the states. Times are in microseconds."""

# Many values go into a statement as one joined blob. A span says where one of them is: `start << SPAN_BITS | length`.
SPAN_BITS = 25
SPAN_MASK = 2**SPAN_BITS - 1

# `add_mixed` is given each job's offset and the number of its line as `offset << LINE_BITS | number`.
LINE_BITS = 13
LINE_MASK = 2**LINE_BITS - 1

MILLISECOND = 1000

# SQLite's clock drops the microseconds. Adding the most that it can drop keeps a delay from ending early.
CLOCK_ROUNDING = 999
# A key or a creation time that is further ahead of the clock than this shows that the clock has been set back.
CLOCK_TOLERANCE = 1_000_000

NO_LIMIT = "9e18"  # This is larger than any key or time.
NEVER = "9e999"  # SQLite reads this as infinity. It is stored as the expiry of a permanent log.

# These bound the work of one write, so that no write holds the lock for long.
ROWS_AT_ONCE = 1000
TIMERS_AT_ONCE = 500
COUNTERS_AT_ONCE = 500
DEPENDANTS_AT_ONCE = 500
GENERATION_COST = 4  # Each generation of dependants also counts as this many dependants.

# A claim under limits or lanes goes in steps. After the first steps it takes more, but few if it has found no job.
FIRST_CLAIM_STEPS = 3
MORE_CLAIM_STEPS = 200
MORE_EMPTY_CLAIM_STEPS = 10

HANDOVER_WINDOW = 20_000  # For this long after an exchange, its worker is taken to be alive.
BATCH_POLL = 50_000  # Nothing announces that a batch has filled up, so a worker looks this often.

# A retained job is looked at again after the retention age, kept within these bounds.
SOONEST_RECHECK = 5_000_000
LATEST_RECHECK = 3_600_000_000

LARGE_VALUE_BYTES = 500  # A longer value is stored in the table `large_values`.
