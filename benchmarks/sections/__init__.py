"""The sections of the table. Each module lists its `CASES`."""

SECTIONS = [
    "core",
    "workloads",
    "scale",
    "postgres",
    "interfaces",
    "structures",
    "service",
    "threads",
    "flow",
    "together",
    "extensions",
    "values",
    "files",
    "download",
    "streams",
    "schedules",
    "reporting",
    "tracing",
    "moving",
    "dashboard",
]
