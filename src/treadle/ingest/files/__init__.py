"""A job for each row of a CSV, TSV or JSON Lines file."""

from treadle.ingest.files.layout import Layout
from treadle.ingest.files.reader import read_calls
from treadle.ingest.files.spool import Spool

__all__ = ["Layout", "Spool", "read_calls"]
