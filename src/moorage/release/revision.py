"""One entry of a release's history."""

from typing import Literal

import msgspec


class Revision(msgspec.Struct, frozen=True, rename="camel"):
    release: str
    namespace: str
    number: int
    operation: str  # "install", "upgrade", "rollback to N", "run FLOW", "import" or "delete"
    result: Literal["pending", "deployed", "partial", "failed", "interrupted"]
    by: str
    at: str  # RFC 3339, UTC
    objects: int
    changes: dict[str, int]  # action → how many objects
    changed: tuple[str, ...]  # the first few, such as "update Deployment shop/web"
    digest: str  # of the definitions and settings: equal digests mean equal content
    source: str = ""  # its charts, such as nginx-1.2.3
