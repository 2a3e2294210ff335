"""Where an object's annotations place it in a run, whichever tool's words they use."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from moorage.errors import InputError, did_you_mean

HELM_HOOK = "helm.sh/hook"
ARGO_HOOK = "argocd.argoproj.io/hook"
_HELM_WEIGHT = "helm.sh/hook-weight"

_CHANGES = ("install", "upgrade", "rollback")
# A moment without "pre-" or "post-" is the operation itself. A hook with no moments never runs.
_ARGO_MOMENTS: dict[str, tuple[str, ...]] = {
    "PreSync": tuple(f"pre-{operation}" for operation in _CHANGES),
    "Sync": _CHANGES,
    "PostSync": tuple(f"post-{operation}" for operation in _CHANGES),
    "SyncFail": ("fail",),
    "PreDelete": ("pre-delete",),
    "PostDelete": ("post-delete",),
    "Skip": (),
}
_HELM_MOMENTS: dict[str, tuple[str, ...]] = {
    **{f"{when}-{what}": (f"{when}-{what}",) for when in ("pre", "post") for what in (*_CHANGES, "delete")},
    **dict.fromkeys(("test", "test-success"), ("test",)),
    "test-failure": (),
}
HELM_DELETE_POLICIES = ("hook-succeeded", "hook-failed", "before-hook-creation")
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}")
_PHASES = {"pre": -1, "post": 1}

_OURS = re.compile(
    r"(?:(?P<namespace>[a-z0-9-]+)/)?(?P<kind>[A-Za-z][A-Za-z0-9]*)(?:\.(?P<group>[a-z0-9.-]+))?/(?P<name>[^/]+?)"
    r"(?::(?:(?P<exists>exists)|ready|(?P<percent>100|[1-9][0-9]?)%))?"
)
_KPT = re.compile(r"(?P<group>[a-z0-9.-]*)/(?:namespaces/(?P<namespace>[^/]+)/)?(?P<kind>[^/]+)/(?P<name>[^/]+)")
_KAPP_RULE = re.compile(r"(upsert|delete) +(before|after) +(upserting|deleting) +(\S+)")


class Prerequisite(NamedTuple):
    """An object as the user named it. The kind may be in any case, and a group or namespace of None is left open."""

    kind: str
    name: str
    group: str | None = None
    namespace: str | None = None
    exists: bool = False  # existing is enough
    percent: int = 100


class GroupRule(NamedTuple):
    """Write, or delete, this object before or after the same is done to a group of others."""

    verb: Literal["upsert", "delete"]
    before: bool
    group: str


@dataclass(frozen=True, slots=True)
class Ordering:
    prerequisites: tuple[Prerequisite, ...] = ()
    phase: int = 0  # before (-1) or after (1) everything else
    moments: frozenset[str] | None = None  # None unless it is marked as a hook
    wave: int = 0
    alone: bool = False  # Helm runs its hooks one at a time
    groups: tuple[str, ...] = ()
    rules: tuple[GroupRule, ...] = ()


UNORDERED = Ordering()


def ordering_of(annotations: Mapping[str, str]) -> Ordering:
    """Reads the markers about order. One that is malformed is an InputError."""
    moments = _moments(annotations)
    phase = annotations.get("moorage.dev/phase")
    rules = (_group_rule(key, text) for key, text in _family(annotations, "kapp.k14s.io/change-rule"))
    return Ordering(
        prerequisites=(
            *map(_ours, items(annotations.get("moorage.dev/depends-on", ""))),
            *map(_kpt, items(annotations.get("config.kubernetes.io/depends-on", ""))),
        ),
        phase=0 if phase is None else _PHASES[one_of("moorage.dev/phase", phase, _PHASES)],
        moments=moments,
        wave=_wave(annotations, is_hook=moments is not None),
        alone=moments is not None and ARGO_HOOK not in annotations,
        groups=tuple(text.strip() for _, text in _family(annotations, "kapp.k14s.io/change-group")),
        rules=tuple(rule for rule in rules if rule),
    )


def items(text: str) -> list[str]:
    """The items of a list written with commas or on several lines."""
    return [item.strip() for item in re.split(r"[,\n]", text) if item.strip()]


def one_of(key: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        hint = did_you_mean(value, choices) or f"; use one of {', '.join(choices)}"
        raise InputError(f"{key} cannot be {value!r}{hint}")
    return value


def _family(annotations: Mapping[str, str], key: str) -> list[tuple[str, str]]:
    return sorted(item for item in annotations.items() if item[0] == key or item[0].startswith(f"{key}."))


def hook_marker(annotations: Mapping[str, str]) -> str:
    """When it runs, as written. Hooks may share a name with each other, and with an ordinary object."""
    moments = annotations.get(ARGO_HOOK) or annotations.get(HELM_HOOK)
    return f"{moments}, weight {annotations.get(_HELM_WEIGHT, 0)}" if moments else ""


def odd_hook_markers(annotations: Mapping[str, str]) -> Iterator[str]:
    """What Helm accepts in silence, and most likely not as it was meant."""
    if HELM_HOOK not in annotations or ARGO_HOOK in annotations:
        return
    for name in _helm_moments(annotations):
        if name not in _HELM_MOMENTS:
            hint = did_you_mean(name, _HELM_MOMENTS)
            yield f"{HELM_HOOK} {name!r} is unknown, so the object is never applied, as in Helm{hint}"
    if not _WHOLE_NUMBER.fullmatch(weight := str(annotations.get(_HELM_WEIGHT, "")).strip() or "0"):
        yield f"{_HELM_WEIGHT} {weight!r} is no whole number, so it counts as 0, as in Helm"
    for name in items(str(annotations.get(f"{HELM_HOOK}-delete-policy", "")).lower()):
        if name not in HELM_DELETE_POLICIES:
            hint = did_you_mean(name, HELM_DELETE_POLICIES)
            yield f"{HELM_HOOK}-delete-policy {name!r} is unknown, and has no effect{hint}"


def _helm_moments(annotations: Mapping[str, str]) -> list[str]:
    """Helm 2's crd-install only asked for what every CRD gets here."""
    return [name for name in items(str(annotations.get(HELM_HOOK) or "").lower()) if name != "crd-install"]


def _moments(annotations: Mapping[str, str]) -> frozenset[str] | None:
    if ARGO_HOOK in annotations:
        known, names = _ARGO_MOMENTS, [one_of(ARGO_HOOK, name, _ARGO_MOMENTS) for name in items(annotations[ARGO_HOOK])]
    elif not _HELM_MOMENTS.keys() >= set(names := _helm_moments(annotations)):
        return frozenset()
    else:
        known = _HELM_MOMENTS
    return frozenset(moment for name in names for moment in known[name]) if names else None


def _wave(annotations: Mapping[str, str], *, is_hook: bool) -> int:
    key = "argocd.argoproj.io/sync-wave"
    if is_hook and key not in annotations:
        weight = annotations.get(_HELM_WEIGHT, "").strip()
        return int(weight) if _WHOLE_NUMBER.fullmatch(weight) else 0
    if not _WHOLE_NUMBER.fullmatch(text := annotations.get(key, "").strip() or "0"):
        raise InputError(f"{key} must be a whole number, not {text!r}")
    return int(text)


def _ours(text: str) -> Prerequisite:
    found = _OURS.fullmatch(text)
    # Only RBAC objects have colons in their names; elsewhere one starts a misspelt suffix.
    if not found or " " in text or (":" in found["name"] and "role" not in found["kind"].lower()):
        raise InputError(
            f"moorage.dev/depends-on cannot read {text!r}; write [NAMESPACE/]KIND/NAME, "
            "perhaps followed by :exists or a share such as :50%, with commas between objects"
        )
    exists, percent = bool(found["exists"]), int(found["percent"] or 100)
    return Prerequisite(found["kind"], found["name"], found["group"], found["namespace"], exists, percent)


def _kpt(text: str) -> Prerequisite:
    if not (found := _KPT.fullmatch(text)):
        raise InputError(
            f"config.kubernetes.io/depends-on cannot read {text!r}; "
            "write GROUP/KIND/NAME or GROUP/namespaces/NAMESPACE/KIND/NAME"
        )
    return Prerequisite(found["kind"], found["name"], found["group"], found["namespace"])


def _group_rule(key: str, text: str) -> GroupRule | None:
    """Parse a kapp change rule. One that orders a write against a delete gives None, as pruning comes last."""
    if not (found := _KAPP_RULE.fullmatch(text.strip())):
        raise InputError(f"{key} cannot read {text!r}; write upsert|delete before|after upserting|deleting GROUP")
    verb, when, other, group = found.groups()
    if (verb == "upsert") != (other == "upserting"):
        return None
    return GroupRule("upsert" if verb == "upsert" else "delete", when == "before", group)
