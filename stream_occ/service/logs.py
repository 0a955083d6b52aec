"""The service's log: one JSON object per line on standard error, rate-limited by message."""

import json
import logging
import sys
from dataclasses import dataclass
from datetime import UTC, datetime

from stream_occ.settings.service import LogSettings

WINDOW_SECONDS = 60.0
MAX_WARNINGS_PER_WINDOW = 5
MAX_INFOS_PER_WINDOW = 100  # a rebalance logs one line for each partition

_BUILT_IN_FIELDS = {*vars(logging.makeLogRecord({})), "message"}


@dataclass
class _Window:
    start_time: float
    written_count: int = 0
    suppressed_count: int = 0


class RateLimitFilter(logging.Filter):
    """A fixed-window rate limit for each message."""

    def __init__(self) -> None:
        super().__init__()
        self._windows: dict[tuple[str, int, str], _Window] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        """Return whether to write `record`. The first one written after some were dropped gets
        their number as its `suppressed` field."""
        # Our messages are constants. kafka-python's may embed values, so its key is the call site.
        message = str(record.msg) if record.name.startswith("stream_occ") else ""
        key = (record.pathname, record.lineno, message)
        window = self._windows.setdefault(key, _Window(record.created))
        if not 0 <= record.created - window.start_time < WINDOW_SECONDS:
            window.start_time, window.written_count = record.created, 0
        is_warning = record.levelno >= logging.WARNING
        limit = MAX_WARNINGS_PER_WINDOW if is_warning else MAX_INFOS_PER_WINDOW
        if window.written_count >= limit:
            window.suppressed_count += 1
            return False
        window.written_count += 1
        if window.suppressed_count:
            record.suppressed, window.suppressed_count = window.suppressed_count, 0
        return True


class JsonFormatter(logging.Formatter):
    """Formats log records as JSON Lines."""

    def format(self, record: logging.LogRecord) -> str:
        """Return the time, level, message and `extra` fields of `record` as a JSON object."""
        timestamp = datetime.fromtimestamp(record.created, UTC)
        fields = {
            "time": timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _BUILT_IN_FIELDS},
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)


def configure_logging(settings: LogSettings) -> None:
    """Log to standard error at `settings.level`. The debug level adds kafka-python's messages."""
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(RateLimitFilter())
    handler.setFormatter(JsonFormatter())
    package_logger = logging.getLogger("stream_occ")
    package_logger.setLevel(settings.level.upper())
    package_logger.addHandler(handler)
    if settings.level == "debug":
        # Never DEBUG, at which kafka-python logs its configuration, including the password.
        client_logger = logging.getLogger("kafka")
        client_logger.setLevel(logging.INFO)
        client_logger.addHandler(handler)
