"""The sections of the table. Each module lists its `CASES`."""

SECTIONS = [
    "core",
    "workloads",
    "structures",
    "service",
    "threads",
    "flow",
    "files",
    "download",
    "streams",
    "schedules",
    "reporting",
    "tracing",
    "moving",
    "dashboard",
]
