"""The daemons' log: one line a record on standard error, as text or JSON."""

import atexit
import functools
import logging
import sys
import time
from collections import Counter
from datetime import datetime

import msgspec

from ipcrt._base.text import printable
from ipcrt._config import LogSettings
from ipcrt._daemon.common.log_stream import LogStream

WINDOW_SECONDS = 10
MAX_IDENTICAL = 5
MAX_SIMILAR = 200
MAX_MESSAGE_CHARACTERS = 4096


def setup(process_name: str, settings: LogSettings) -> None:
    """Send this process's log to standard error. Call it again to change the settings."""
    handler = _RateLimitedHandler(standard_error())
    handler.setFormatter(_LineFormatter(process_name, settings.format == "json"))
    logging.basicConfig(level=settings.level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)


@functools.cache
def standard_error() -> LogStream:
    """The stream replaces `sys.stderr`, so that no traceback waits for the log's reader."""
    sys.stderr = stream = LogStream(2)
    atexit.register(finish)
    return stream


def finish() -> None:
    """Write what is left. `os._exit` does not call this, as other ways out do."""
    logging.shutdown()
    standard_error().drain()


class _LineFormatter(logging.Formatter):
    def __init__(self, process_name: str, as_json: bool) -> None:
        super().__init__()
        self._process_name = process_name
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created).astimezone()
        fields = {
            "time": moment.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": self._process_name,
            "pid": record.process,
            "message": printable(record.getMessage()[:MAX_MESSAGE_CHARACTERS]),
        }
        trace = self.formatException(record.exc_info).splitlines() if record.exc_info else []
        trace = [printable(line) for line in trace]
        if self._as_json:
            return msgspec.json.encode(fields | {"traceback": trace} if trace else fields).decode()
        # Indented, so that no line of an exception's text can pass for a record.
        return "\n    ".join(["{time} {level} {process}: {message}".format_map(fields), *trace])


class _RateLimitedHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Lets a few identical records through in each window, and more that only look alike.

    Records look alike when one line of code logs them. What was held back is counted in a
    record of its own once the window has ended.
    """

    def __init__(self, stream: LogStream) -> None:
        super().__init__(stream)
        self._window_end = 0.0
        self._identical: Counter[str] = Counter()
        self._similar: Counter[tuple[str, int]] = Counter()
        self._held: dict[tuple[str, int], tuple[int, int, str]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if time.monotonic() >= self._window_end:
            self._start_window()
        origin, message = (record.pathname, record.lineno), record.getMessage()
        if self._identical[message] < MAX_IDENTICAL and self._similar[origin] < MAX_SIMILAR:
            self._identical[message] += 1
            self._similar[origin] += 1
            super().emit(record)
        else:
            count = self._held[origin][0] if origin in self._held else 0
            self._held[origin] = count + 1, record.levelno, message

    def close(self) -> None:
        self._start_window()
        super().close()

    def _start_window(self) -> None:
        for count, level, message in self._held.values():
            summary = f"left out {count} more like this: {message}"
            super().emit(logging.LogRecord("ipcrt", level, "", 0, summary, None, None))
        self._identical.clear()
        self._similar.clear()
        self._held.clear()
        self._window_end = time.monotonic() + WINDOW_SECONDS
