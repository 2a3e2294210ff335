"""How one object is to be handled, whichever tool's marker said so."""

from dataclasses import dataclass
from typing import Literal

Operation = Literal["install", "upgrade", "rollback", "delete"]


@dataclass(frozen=True, slots=True)
class Hook:
    """An object that is made afresh at a moment of a release's life, rather than kept conforming."""

    moments: frozenset[str]  # "pre-" or "post-" with an Operation, or "fail" or "test"
    delete_on_success: bool = False
    delete_on_failure: bool = False
    in_place: bool = False  # an ordinary object has its name, so it is never deleted


@dataclass(frozen=True, slots=True)
class Policy:
    timeout: float | None = None  # seconds for each attempt
    attempts: int = 1
    on_error: Literal["fail", "ignore", "ignore-all"] = "fail"
    wait: bool = True
    ready_when: str | None = None  # CEL
    write: Literal["always", "if-absent", "never"] = "always"
    keep_on_prune: bool = False
    keep_on_delete: bool = False
    allow_replace: bool = False
    prune_volume: bool = False
    roll_on_config: bool = False
    ignore_paths: tuple[str, ...] = ()
    hook: Hook | None = None
    external: bool = False  # it stands for an object that something else makes, and is only waited for


DEFAULT_POLICY = Policy()
