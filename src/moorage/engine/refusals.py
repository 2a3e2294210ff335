"""What a refusal means: try again later, replace the object, or give up."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from moorage.errors import ClusterError
from moorage.kube.errors import ApiError, Unreachable
from moorage.manifest.definition import Json

T = TypeVar("T")

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2.0
NOT_FOUND_FOR = 20.0  # a new kind or Role is known everywhere within moments, so a 404 that lasts is real

_UNANSWERED = re.compile(r"failed calling webhook|conversion webhook for .* failed")
_FINAL = re.compile(r'denied the request|namespaces "[^"]*" not found')
_NOT_THERE_YET = re.compile(
    r'serviceaccount "default" not found|status unknown for quota|no PriorityClass with name'
    r'|RuntimeClass "[^"]*" not found|not yet ready to handle request'
)
_IMMUTABLE = re.compile(
    r"is immutable|cannot change roleRef|may not change once set|may not be changed in an update"
    r"|updates to .* are forbidden|pod updates may not change|immutable after creation"
)
_TYPING = re.compile(r"^failed to create typed patch object \(.*?\): (?:errors:\s*)?")
_DUMP = re.compile(r"(?<=Invalid value): [\w.*&]*[\[{].{80,}[\]}](?=: )", re.DOTALL)


def is_unanswered(error: ClusterError) -> bool:
    """Whether a webhook could not be called, as opposed to saying no."""
    return isinstance(error, ApiError) and bool(_UNANSWERED.search(error.message))


def is_transient(error: ClusterError) -> bool:
    if not isinstance(error, ApiError):
        return isinstance(error, Unreachable)
    if is_unanswered(error):
        return True
    if _FINAL.search(error.message):
        return False
    return error.is_transient or error.status in (404, 409) or bool(_NOT_THERE_YET.search(error.message))


def is_forbidden(error: ClusterError) -> bool:
    """Whether the account lacks the right, as opposed to the object being refused."""
    return isinstance(error, ApiError) and error.status == 403 and " cannot " in error.message


def is_invalid(error: ClusterError) -> bool:
    """Whether it failed validation, as opposed to a webhook or a policy saying no."""
    return isinstance(error, ApiError) and error.status == 422 and not re.search("denied (the )?request", error.message)


def is_immutable(error: ClusterError) -> bool:
    """Whether the update changes a field that only a new object can have."""
    return isinstance(error, ApiError) and error.status == 422 and bool(_IMMUTABLE.search(error.message))


def refused_fields(error: ClusterError) -> list[tuple[str, ...]]:
    """The keys down to each field that the server names, as far as the first list."""
    fields = (str(cause.get("field", "")) for cause in (error.causes if isinstance(error, ApiError) else ()))
    return [tuple(field.partition("[")[0].split(".")) for field in fields if field]


def plainly(error: ClusterError) -> str:
    """The refusal without the server's internals, or its dumps of whole values, which repeat the likes of `env`."""
    if not isinstance(error, ApiError):
        return str(error)
    if _TYPING.match(error.message):
        return "; ".join(line.strip().removeprefix(".") for line in _TYPING.sub("", error.message).splitlines())
    if is_immutable(error) or (is_invalid(error) and _DUMP.search(error.message)):
        return "; ".join(dict.fromkeys(map(_cause, error.causes))) or error.message
    return error.message


def _cause(cause: Json) -> str:
    field, message = cause.get("field") or "it", _DUMP.sub("", str(cause.get("message", "")))
    if not _IMMUTABLE.search(message):
        return f"{field}: {message}"
    if message.startswith("Forbidden: "):  # it says what may change, and then comes a diff
        return f"{field}: {message.removeprefix('Forbidden: ').splitlines()[0]}"
    return f"{field} cannot be changed"


async def persist(attempt: Callable[[], Awaitable[T]], on_refusal: Callable[[ClusterError], object]) -> T:
    """Repeat through transient refusals, with backoff. The caller's deadline ends it."""
    pause, began = FIRST_PAUSE, time.monotonic()
    while True:
        try:
            return await attempt()
        except ClusterError as error:
            not_found = isinstance(error, ApiError) and error.status == 404
            if not is_transient(error) or (not_found and time.monotonic() - began > NOT_FOUND_FOR):
                raise
            on_refusal(error)
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, LONGEST_PAUSE)
