"""How `treadle worker` and `serve` print logs. Children use this, so it loads no Click or Rich."""

import json
import logging
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from treadle.model.text import printable_lines

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}

LogFormat: TypeAlias = Literal["text", "json"]


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Later lines are indented, so that no text can pass for a record of its own."""
        return printable_lines(super().format(record).rstrip("\n")).replace("\n", "\n  ")

    def formatMessage(self, record: logging.LogRecord) -> str:
        where = " ".join(str(part) for part in (record.process, getattr(record, "job_id", None)) if part)
        return f"{self.formatTime(record)} {record.levelname} [{where}] {record.name}: {record.message}"


class _Json(logging.Formatter):
    """One object a line, with the record's ids and whatever was passed as `extra`."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            name: value for name, value in vars(record).items() if name not in _STANDARD and value is not None
        }
        if traceback := self.formatException(record.exc_info) if record.exc_info else record.exc_text:
            fields["traceback"] = traceback
        time, message = datetime.fromtimestamp(record.created, UTC).isoformat(), record.getMessage()
        fixed = {"time": time, "level": record.levelname, "logger": record.name, "message": message}
        return json.dumps(fixed | fields | fixed, default=str, skipkeys=True)  # These come first, and win.


def set_up_logging(level: str, form: LogFormat) -> None:
    """An app that has set logging up its own way keeps its handlers. JSON then applies to those on a stream."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if form == "json" else _Text())
    if form == "json":
        for other in logging.root.handlers:
            if type(other) is logging.StreamHandler:
                other.setFormatter(handler.formatter)
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.getLogger("treadle").disabled = False  # `dictConfig` disables every logger that it does not name.
