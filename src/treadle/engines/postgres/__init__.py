"""The PostgreSQL engine. Each namespace is one schema, and each call is one function in that schema.

Writes to a namespace's jobs take turns under an advisory lock, so they can be reasoned about one at a time. A call is a
single statement that commits by itself, so no client ever holds that lock between two messages.

A plain job's rows are only inserted and deleted, never updated. Its body is in `jobs`. Its state is a row of `places`,
except while it runs, when it shares a row of `claims` with the jobs that were claimed along with it.

The files in `sql/` are plain SQL, except that `schema.py` replaces each `$NAME`. A function that a client calls is
declared with `$READS` or `$WRITES`, which fix its search path and its planner settings. Parameters and variables start
with an underscore, so that they cannot be mistaken for columns.

A queue's tables go from empty to huge and back faster than their statistics can follow. So the SQL leaves the planner
no choice. It looks rows up with `= ANY`, by `ctid`, or in a subquery that runs for each row, and not with a join. An
expression such as `key + 0` keeps the planner from using the wrong index.
"""
