"""The supervisor of `treadle worker`, and its worker processes."""
