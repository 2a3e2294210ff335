"""How a request to the cluster fails."""

from collections.abc import Sequence
from dataclasses import dataclass
from http.client import responses
from typing import Any, Self

import msgspec

from moorage.errors import ClusterError
from moorage.manifest.definition import Json, dig, mappings_at


class Unreachable(ClusterError):
    """No answer came from the API server. A write may or may not have happened."""


@dataclass(eq=False, repr=False)
class ApiError(ClusterError):
    """The API server's refusal, with the fields of its `Status`."""

    status: int
    reason: str
    message: str
    causes: Sequence[Json] = ()
    retry_after: float = 0
    kind: str = ""  # of the object at fault, which need not be the one that was sent; mostly a plural
    known_cause: str = ""  # classified before Secret values were masked, since masking may hide the server's words

    def __str__(self) -> str:
        return self.message

    @classmethod
    def of_status(cls, status: Json, code: int = 500) -> Self:
        code = status["code"] if isinstance(status.get("code"), int) else code
        wait = dig(status, "details", "retryAfterSeconds")
        return cls(
            code,
            str(status.get("reason") or ""),
            str(status.get("message") or f"{code} {responses.get(code, '')}"),
            mappings_at(status, "details", "causes"),
            wait if isinstance(wait, int) else 0,
            str(dig(status, "details", "kind") or ""),
        )

    @classmethod
    def of_reply(cls, code: int, body: bytes, *, request: str, retry_after: str = "") -> Self:
        """Build the error from a reply's body, which a gateway or an aggregated API may fill with anything."""
        try:
            status: Any = msgspec.json.decode(body)
        except ValueError:
            status = None
        if dig(status, "kind") == "Status":
            error = cls.of_status(status, code)
        else:
            phrase = responses.get(code, "")
            error = cls(code, phrase.replace(" ", ""), f"{request} was answered with {code} {phrase}")
        if retry_after.isdecimal():
            error.retry_after = int(retry_after)
        return error

    @property
    def is_cold_cache(self) -> bool:
        """Whether a 429 only means that this kind's cache is filling, which takes a new CRD a few milliseconds."""
        return "storage is (re)initializing" in self.message
