"""Formats the logs of `treadle worker` and `serve`. Worker processes import this, so it loads no Click or Rich."""

import json
import logging
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from treadle.model.text import printable_lines

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}

LogFormat: TypeAlias = Literal["text", "json"]


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Format a record, and indent its later lines so that no message can pass for a record of its own."""
        return printable_lines(super().format(record).rstrip("\n")).replace("\n", "\n  ")

    def formatMessage(self, record: logging.LogRecord) -> str:
        where = " ".join(str(part) for part in (record.process, getattr(record, "job_id", None)) if part)
        return f"{self.formatTime(record)} {record.levelname} [{where}] {record.name}: {record.message}"


class _Json(logging.Formatter):
    """Formats each record as one line of JSON, with its job's ids and whatever was passed as `extra`."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            name: value for name, value in vars(record).items() if name not in _STANDARD and value is not None
        }
        if traceback := self.formatException(record.exc_info) if record.exc_info else record.exc_text:
            fields["traceback"] = traceback
        time, message = datetime.fromtimestamp(record.created, UTC).isoformat(), record.getMessage()
        fixed = {"time": time, "level": record.levelname, "logger": record.name, "message": message}
        return json.dumps(fixed | fields | fixed, default=str, skipkeys=True)  # `extra` cannot replace these.


def set_up_logging(level: str, form: LogFormat) -> logging.Formatter:
    """Send logs to standard error at this level and in this format. Returns the formatter.

    An app that has set up logging itself keeps its handlers. The JSON format then applies to its stream handlers.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(formatter := _Json() if form == "json" else _Text())
    if form == "json":
        for other in logging.root.handlers:
            if type(other) is logging.StreamHandler:
                other.setFormatter(handler.formatter)
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.getLogger("treadle").disabled = False  # `dictConfig` disables every logger that it does not name.
    return formatter
