"""The sections of the table. Each module lists its `CASES`."""

SECTIONS = ["core", "workloads"]
