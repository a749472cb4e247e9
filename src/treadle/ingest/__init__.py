"""Moving data in: streams, sinks and downloads."""
