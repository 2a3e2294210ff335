"""Changes to objects after rendering."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from typing import Any

from moorage.errors import InputError, did_you_mean
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, blaming, dig, mapping_at
from moorage.manifest.images import new_images, set_images
from moorage.manifest.json_patch import json_patched
from moorage.manifest.merge import is_deletion, strategically_merged
from moorage.manifest.scope import is_namespaced_offline, placed
from moorage.manifest.selectors import matches, parse_selector
from moorage.manifest.shape import as_json, checked, copied, rewrapped, unwrapped

_IDENTITY = ("group", "version", "kind", "namespace", "name")
_SELECTORS = {"labelSelector": "labels", "annotationSelector": "annotations"}


@dataclass(frozen=True)
class Patch:
    """A change to rendered objects. One that matches nothing is an error."""

    patch: Mapping[str, Any] | Sequence[Mapping[str, Any]] | Path = field(repr=False)
    """A mapping to merge, a JSON patch, or a file that holds either."""
    target: Mapping[str, str] = field(default_factory=dict)
    """Any of group, version, kind, namespace, name, labelSelector and annotationSelector, as in kustomize."""
    origin: str = ""
    """The `file:line` that messages name."""


def patched(
    definitions: Sequence[Definition],
    patches: Sequence[Patch],
    images: Mapping[str, str],
    *,
    namespace: str,
    must_match: bool = True,
) -> list[Definition]:
    """The objects after each patch in turn, and then with the images. A patch's file must have been read.

    `namespace` is what a target sees in an object that names none. An image that no container has is passed over,
    since one mapping may serve many releases.
    """
    result = dict(enumerate(definitions))
    is_namespaced = is_namespaced_offline(definitions)
    original: dict[int, Definition] = {}
    for patch in patches:
        seen = {index: placed(unwrapped(each), namespace, is_namespaced) for index, each in result.items()}
        original = original or seen
        with blaming(patch.origin or "a patch"):
            change = _change_of(patch)
            for index in _selected(patch.target, change, seen, original, must_match):
                if isinstance(change, dict) and is_deletion(change):
                    del result[index]
                else:
                    result[index] = rewrapped(result[index], partial(_edited, change))
    return [_with_images(each, images) for each in result.values()] if images else list(result.values())


def _change_of(patch: Patch) -> Any:
    if isinstance(patch.patch, str) or not isinstance(patch.patch, Mapping | Sequence):
        raise InputError("a patch is a mapping, or a list of JSON patch operations")
    return as_json(patch.patch)


def _selected(
    given: Mapping[str, str],
    change: Any,
    seen: dict[int, Definition],
    original: dict[int, Definition],
    must_match: bool,
) -> list[int]:
    """The objects that a patch is for. As in kustomize, a renamed object still answers to its original name."""
    target = {key: value for key, value in given.items() if value} or _own_target(change)
    tests = {key: _test(key, value, is_exact=not given) for key, value in target.items()}
    if "kind" not in target:  # a label added to a Dependency could move it into a flow
        tests["kind"] = lambda each: each.ref.group != kinds.INSTRUCTIONS
    found = [
        index
        for index, each in seen.items()
        if all(test(each) or (key in ("name", "namespace") and test(original[index])) for key, test in tests.items())
    ]
    if must_match and not found:
        raise InputError(_no_match(target, list(tests.values()), list(seen.values())))
    return found


def is_target(target: Mapping[str, str], definition: Definition) -> bool:
    """Whether a kustomize target, with its regular expressions and selectors, takes in the object."""
    return all(_test(key, value, is_exact=False)(definition) for key, value in target.items() if value)


def _own_target(change: Any) -> dict[str, str]:
    metadata = mapping_at(change, "metadata")
    own = {"kind": dig(change, "kind"), "name": metadata.get("name")}
    if not all(own.values()):
        raise InputError("the patch needs a target, or else a kind and a metadata.name of its own")
    if api_version := change.get("apiVersion"):
        own["group"] = str(api_version).rpartition("/")[0]
    if metadata.get("namespace"):
        own["namespace"] = metadata["namespace"]
    return {key: str(value) for key, value in own.items()}


def _test(key: str, wanted: str, *, is_exact: bool) -> Callable[[Definition], bool]:
    if key in _SELECTORS:
        selector = parse_selector(wanted)
        return lambda each: matches(selector, getattr(each, _SELECTORS[key]))
    if key not in _IDENTITY:
        raise InputError(f"a target has no key {key!r}{did_you_mean(key, [*_IDENTITY, *_SELECTORS])}")
    try:
        pattern = re.compile(re.escape(wanted) if is_exact else wanted)
    except (re.error, OverflowError) as error:
        raise InputError(f"the target's {key} {wanted!r} is not a regular expression: {error}") from None
    return lambda each: bool(pattern.fullmatch(each.version if key == "version" else getattr(each.ref, key)))


def _no_match(target: Mapping[str, str], tests: list[Callable[[Definition], bool]], seen: list[Definition]) -> str:
    def likeness(each: Definition) -> float:
        pairs = [(target[key].lower(), getattr(each.ref, key).lower()) for key in ("kind", "name") if key in target]
        return sum(SequenceMatcher(None, *pair).ratio() for pair in pairs) + sum(test(each) for test in tests) / 10

    wanted = ", ".join(f"{key} {value!r}" for key, value in target.items())
    nearest = max(seen, key=likeness, default=None)
    hint = f"the nearest is {nearest.ref} ({nearest.body['apiVersion']})" if nearest else "the sources have none"
    return f"the patch matches no object with {wanted}; {hint}"


def _edited(change: Any, definition: Definition) -> Definition:
    with blaming(f"cannot patch {definition.ref}"):
        if isinstance(change, list):
            body = json_patched(definition.body, change)
        else:
            body = strategically_merged(definition.body, _with_identity_of(definition.body, change))
        return checked(body, definition.origin)


def _with_identity_of(body: Json, change: Json) -> Json:
    """As in kustomize, a patch that is written as an object has a type and a name only for form's sake."""
    if "kind" not in change:
        return change
    metadata = {key: body["metadata"].get(key) for key in ("name", "namespace")}
    identity = {"apiVersion": body["apiVersion"], "kind": body["kind"]}
    return change | identity | {"metadata": mapping_at(change, "metadata") | metadata}


def _with_images(definition: Definition, images: Mapping[str, str]) -> Definition:
    if not any(new_images(definition.body, images)):
        return definition
    set_images(images, body := copied(definition.body))
    return definition.with_body(body)
