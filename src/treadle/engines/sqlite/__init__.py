"""The SQLite engine, for a file or for memory. Its logic is in the files in `sql/`, which `scripts.py` loads.

Every write is one statement, which commits by itself. The driver gives up the GIL at each statement and each row,
so a transaction of several statements would hold the file's write lock while it waited behind CPU-bound threads.

One statement can do a lot of work by calling a procedure. SQLite has no stored procedures, so the loader turns
`PROCEDURE f (x) WHEN condition BEGIN ... END` into a view `f` with an INSTEAD OF INSERT trigger. Both are temporary:
each connection creates its own, so they are code and no part of the stored format.

- `INSERT INTO f VALUES (1)` calls the procedure, and `INSERT INTO f SELECT ...` calls it once for each row.
- The body reads its argument as `NEW.x`. It has no variables, so a procedure passes a computed value on to another.
- The body runs only if the WHEN condition holds. A call with SELECT builds a table first, so a call that is made for
  every job uses VALUES, and passes NULL or false to make the procedure do nothing.
- A procedure gives its results in temporary tables, such as `reply`, which a query reads after the commit.
- A call from Python is atomic, with all the calls that it makes. `RAISE(ABORT, ...)` undoes the whole of it.

The loader also fills in names. `$jobs`, in lower case, is the namespace's table or index of that name. `$PENDING`,
in upper case, is a state or a set of states from `states.py`, or a number from `constants.py` or `engines/records.py`.
"""
