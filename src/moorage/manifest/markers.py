"""Reads the annotations that steer one object: moorage's own, and those of Helm, Argo CD, kpt, kapp and Flux."""

import re
from collections.abc import Callable
from typing import Any

from moorage.errors import InputError, did_you_mean
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, annotations_of, blaming
from moorage.manifest.durations import parse_duration
from moorage.manifest.ordering import (
    ARGO_HOOK,
    HELM_DELETE_POLICIES,
    HELM_HOOK,
    UNORDERED,
    Ordering,
    items,
    one_of,
    ordering_of,
)
from moorage.manifest.policy import DEFAULT_POLICY, Hook, Policy

Markers = dict[str, str]
Settings = dict[str, Any]  # fields of a Policy

ON_ERROR = ("fail", "ignore", "ignore-all")

_OURS = "moorage.dev/"
_FLUX = "kustomize.toolkit.fluxcd.io/"
_PREFIXES = (
    *(_OURS, _FLUX, "helm.sh/", "argocd.argoproj.io/", "kapp.k14s.io/"),
    *("config.kubernetes.io/", "cli-utils.sigs.k8s.io/", "client.lifecycle.config.k8s.io/"),
)
# Deleting one of these loses what it holds, so no other tool's marker may have it made afresh.
_HOLDS_DATA = frozenset({kinds.CLAIM, kinds.VOLUME, kinds.NAMESPACE, kinds.CRD})

_KEEP: Settings = {"keep_on_prune": True, "keep_on_delete": True}
_REPLACE: Settings = {"allow_replace": True}
# Each marker's values, in lower case. Where it takes a list, each item counts.
_THEIRS: dict[str, dict[str, Settings]] = {
    "helm.sh/resource-policy": {"keep": _KEEP},
    "cli-utils.sigs.k8s.io/on-remove": {"keep": _KEEP},
    "client.lifecycle.config.k8s.io/deletion": {"detach": _KEEP},
    "argocd.argoproj.io/sync-options": {
        "prune=false": {"keep_on_prune": True},
        "prune=confirm": {"keep_on_prune": True},
        "delete=false": {"keep_on_delete": True},
        "delete=confirm": {"keep_on_delete": True},
        "force=true": _REPLACE,
    },
    "kapp.k14s.io/delete-strategy": {"orphan": _KEEP},
    "kapp.k14s.io/update-strategy": {
        **dict.fromkeys(("fallback-on-replace", "always-replace"), _REPLACE),
        "skip": {"write": "if-absent"},
    },
    "kapp.k14s.io/exists": dict.fromkeys(("", "true"), _KEEP | {"write": "never", "external": True}),
    "kapp.k14s.io/noop": dict.fromkeys(("", "true"), _KEEP | {"write": "never"}),
    "kapp.k14s.io/disable-wait": {"": {"wait": False}, "true": {"wait": False}},
    f"{_FLUX}prune": {"disabled": _KEEP},
    f"{_FLUX}force": {"enabled": _REPLACE},
    f"{_FLUX}ssa": {"ifnotpresent": {"write": "if-absent"}, "ignore": {"write": "never", **_KEEP}},
    f"{_FLUX}reconcile": {"disabled": {"write": "never", **_KEEP}},
}
# Flux also labels every object with its owner, which steers nothing.
_FLUX_LABELS = tuple(key for key in _THEIRS if key.startswith(_FLUX))


def _switch(key: str, text: str) -> bool:
    return one_of(key, text.lower(), ("true", "false")) == "true"


def _keep(key: str, text: str) -> Settings:
    when = one_of(key, text.lower(), ("true", "false", "on-prune", "on-delete"))
    return {"keep_on_prune": when in ("true", "on-prune"), "keep_on_delete": when in ("true", "on-delete")}


def _timeout(key: str, text: str) -> Settings:
    with blaming(key):
        seconds = parse_duration(text)
    if seconds <= 0:
        raise InputError(f"{key} must be longer than zero")
    return {"timeout": seconds}


def _retries(key: str, text: str) -> Settings:
    if not re.fullmatch(r"[0-9]{1,3}", text):
        raise InputError(f"{key} must be a whole number from 0 to 999, not {text!r}")
    return {"attempts": int(text) + 1}


_READERS: dict[str, Callable[[str, str], Settings]] = {
    "timeout": _timeout,
    "retries": _retries,
    "on-error": lambda key, text: {"on_error": one_of(key, text, ON_ERROR)},
    "ready-when": lambda _, text: {"ready_when": text or None},
    "no-wait": lambda key, text: {"wait": not _switch(key, text)},
    "keep": _keep,
    "replace": lambda key, text: {"allow_replace": _switch(key, text)},
    "prune-volume": lambda key, text: {"prune_volume": _switch(key, text)},
    "roll-on-config": lambda key, text: {"roll_on_config": _switch(key, text)},
    "ignore-paths": lambda _, text: {"ignore_paths": tuple(items(text))},
}
_READ_ELSEWHERE = ("depends-on", "phase", "config-digest")


def policy_of(body: Json) -> Policy:
    """How to handle this object. Metadata alone decides. A malformed or misspelt marker is an InputError."""
    return read_markers(body)[0]


def read_markers(body: Json) -> tuple[Policy, Ordering]:
    """All that an object's markers say. Where they disagree, moorage's own win."""
    if not (markers := _markers(body)):
        return DEFAULT_POLICY, UNORDERED
    ordering = ordering_of(markers)
    theirs = _theirs(markers)
    if Ref.of(body).group_kind in _HOLDS_DATA:
        theirs.pop("allow_replace", None)
        if ordering.moments:  # it keeps its place in the order, and outlives the release as a hook would
            theirs |= _KEEP
    elif ordering.moments:
        theirs["hook"] = _hook(markers, ordering.moments)
    return Policy(**theirs | _ours(markers)), ordering


def is_local(body: Json) -> bool:
    """Whether this is configuration for a tool, and not meant for a cluster."""
    return str(annotations_of(body).get("config.kubernetes.io/local-config", "false")).lower() != "false"


def _markers(body: Json) -> Markers:
    found = {}
    for field, prefixes in (("labels", _FLUX_LABELS), ("annotations", _PREFIXES)):
        if isinstance(entries := body["metadata"].get(field), dict):
            for key, value in entries.items():
                if key.startswith(prefixes):
                    found[key] = "" if value is None else str(value)
    return found


def _theirs(markers: Markers) -> Settings:
    settings: Settings = {}
    for key, meanings in _THEIRS.items():
        if key in markers:
            for item in items(markers[key].lower()) or [""]:
                settings |= meanings.get(item, {})
    return settings


def _ours(markers: Markers) -> Settings:
    settings: Settings = {}
    for key, text in markers.items():
        name = key.removeprefix(_OURS)
        if name in _READERS:
            settings |= _READERS[name](key, text.strip())
        elif name != key and name not in _READ_ELSEWHERE:
            hint = did_you_mean(name, (*_READERS, *_READ_ELSEWHERE))
            raise InputError(f"{key} is not an annotation that moorage knows{hint}")
    return settings


def _hook(markers: Markers, moments: frozenset[str]) -> Hook:
    key, choices = f"{ARGO_HOOK}-delete-policy", ("HookSucceeded", "HookFailed", "BeforeHookCreation")
    if key in markers:
        chosen = {one_of(key, item, choices) for item in items(markers[key])}
    else:
        choices, chosen = HELM_DELETE_POLICIES, set(items(markers.get(f"{HELM_HOOK}-delete-policy", "").lower()))
    return Hook(moments, delete_on_success=choices[0] in chosen, delete_on_failure=choices[1] in chosen)
