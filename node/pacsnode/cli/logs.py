"""The log of a long-running command, as text or as JSON lines.

The node's own calls read `log.info("event key=%s other=%r", ...)`, with `%r` for text from outside.
What an exception or a library says may quote a header, so only its type and place are logged.
"""

import ast
import json
import logging
import os
import re
import sys
import threading
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from pacsnode.problems import Problem

if TYPE_CHECKING:
    from pacsnode.config import NodeSettings

log = logging.getLogger(__name__)

_FIELD = re.compile(r""" +(\w+)=(?:('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|(\S*?)(?=:? |$))""")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})")


def start(settings: "NodeSettings") -> None:
    """Send the log, warnings and uncaught errors to stderr in the configured format."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("pacsnode").setLevel(logging.INFO)
    # DBOS sets up a handler of its own unless it finds one.
    logging.getLogger("dbos").handlers = [logging.NullHandler()]
    logging.getLogger("dbos").propagate = True
    logging.captureWarnings(True)
    sys.excepthook = lambda _kind, error, _trace: log.critical("crashed", exc_info=error)
    sys.unraisablehook = lambda hook: log.error("error_ignored", exc_info=hook.exc_value)
    threading.excepthook = lambda hook: log.error("thread_crashed", exc_info=hook.exc_value)


class TextFormatter(logging.Formatter):
    """This formatter writes a record as a line of text, with any traceback below it."""

    def format(self, record: logging.LogRecord) -> str:
        """Return the record's time, level and message."""
        line = f"{self.formatTime(record)} {record.levelname} {_message(record)}"
        return "\n  ".join([line, *_trace(record)])


class JsonFormatter(logging.Formatter):
    """This formatter writes a record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        """Return an object with a key for each `key=value` of the message."""
        message = _message(record)
        event = message.partition(" ")[0]
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": event,
        }
        position = len(event)
        while field := _FIELD.match(message, position):
            entry.setdefault(field[1], _value(quoted=field[2], bare=field[3]))
            position = field.end()
        extras = {"message": message[position:].lstrip(": "), "traceback": [*_trace(record)]}
        return json.dumps(entry | {key: value for key, value in extras.items() if value})


def _value(quoted: str | None, bare: str) -> object:
    if quoted is None:
        return int(bare) if _NUMBER.fullmatch(bare) else bare
    try:
        return ast.literal_eval(quoted)
    except (SyntaxError, ValueError):
        return quoted


def _message(record: logging.LogRecord) -> str:
    if record.name.partition(".")[0] != "pacsnode":
        return f"library_message logger={record.name} place={record.filename}:{record.lineno}"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in record.getMessage())


def _trace(record: logging.LogRecord) -> Iterator[str]:
    """Yield the exception and then its causes, each with the places that it passed."""
    error, seen = record.exc_info[1] if record.exc_info else None, set[int]()
    while error is not None and id(error) not in seen:
        yield ("caused by " if seen else "") + _kind(error)
        seen.add(id(error))
        for frame, line in traceback.walk_tb(error.__traceback__):
            yield f"  {frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _kind(error: BaseException) -> str:
    name = f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
    if isinstance(error, Problem):
        return f"{name}: {error.reason.code}"
    if type(error).__module__ == "builtins" and isinstance(error, OSError) and error.errno:
        return f"{name}: {os.strerror(error.errno)}"
    code = getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None)
    return f"{name}: {code}" if code else name
