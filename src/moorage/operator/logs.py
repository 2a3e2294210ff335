"""The log: one JSON object a line, on standard error."""

import json
import logging
import traceback
from datetime import UTC, datetime
from typing import Literal

from moorage.errors import MoorageError

_logger = logging.getLogger("moorage.operator")
Level = Literal["info", "warning", "error"]


def log(message: str, *, level: Level = "info", fault: BaseException | None = None, **fields: object) -> None:
    extra = {"fields": {name: str(value) for name, value in fields.items()}}
    _logger.log(logging.getLevelNamesMapping()[level.upper()], message, exc_info=fault, extra=extra)


def explained(error: Exception, install: object) -> str:
    """The message for an error. An unexpected one is logged and its text withheld, as it may quote a Secret."""
    if isinstance(error, MoorageError):
        return str(error)
    log("a fault in moorage", level="error", install=install, fault=error)
    return f"a fault in moorage ({type(error).__name__}); the operator's log has its stack"


def log_as_json() -> None:
    """Formats every log record as JSON, those of libraries too."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (fault := record.exc_info[1]):  # not its text, which could quote a Secret
            frames = traceback.extract_tb(fault.__traceback__)
            line |= {"fault": type(fault).__name__, "stack": [f"{f.filename}:{f.lineno} {f.name}" for f in frames]}
        return json.dumps(line)
