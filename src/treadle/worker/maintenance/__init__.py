"""Work that every worker does for the whole namespace, beside its own jobs."""
