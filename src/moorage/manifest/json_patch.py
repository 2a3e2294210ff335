"""JSON Patch, RFC 6902. As in kustomize, `replace` may set a new key, and a negative position counts from the end.

An error names the operation and its path, and never a value, which may be a Secret's.
"""

import re
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import msgspec

from moorage.errors import InputError, did_you_mean
from moorage.manifest.definition import Json, blaming, dig
from moorage.manifest.shape import copied

# What each operation takes besides its path.
_TAKES = {"add": "value", "replace": "value", "test": "value", "move": "from", "copy": "from", "remove": "path"}
_INDEX = re.compile("0|-?[1-9][0-9]{0,8}")
_MAX_COPIED = 16 << 20  # bytes: each copy can double the object


def json_patched(body: Json, operations: Sequence[Any]) -> Any:
    """The body is not changed."""
    root, size = {"": copied(body)}, 0  # under a key, the whole object is a place like any other
    for number, operation in enumerate(operations, 1):
        with blaming(f"operation {number}"):
            name = str(dig(operation, "op"))
            if name not in _TAKES:
                raise InputError(f"op must be one of {', '.join(_TAKES)}{did_you_mean(name, _TAKES)}")
            if missing := [key for key in ("path", _TAKES[name]) if key not in operation]:
                raise InputError(f"{name} needs the key {missing[0]}")
            value = _source(root, name, operation)
            size += len(msgspec.json.encode(value)) if name == "copy" else 0
            if size > _MAX_COPIED:
                raise InputError(f"the patch copies more than the limit of {_MAX_COPIED >> 20} MiB")
            _operate(root, name, operation["path"], value)
    return root.get("")


def _source(root: Json, name: str, operation: Json) -> Any:
    if _TAKES[name] != "from":
        return deepcopy(operation.get("value"))
    parent, slot = _place(root, operation["from"])
    return parent.pop(slot) if name == "move" else deepcopy(parent[slot])


def _operate(root: Json, name: str, pointer: Any, value: Any) -> None:
    adds = name in ("add", "move", "copy")
    parent, slot = _place(root, pointer, new_key=name != "remove", new_item=adds)
    if name == "remove":
        del parent[slot]
    elif name == "test":
        found = parent.get(slot) if isinstance(parent, dict) else parent[slot]
        if msgspec.json.encode(found, order="sorted") != msgspec.json.encode(value, order="sorted"):
            raise InputError(f"the test of {pointer} fails")
    elif adds and isinstance(parent, list):
        parent.insert(slot, value)
    else:
        parent[slot] = value


def _place(root: Json, pointer: Any, *, new_key: bool = False, new_item: bool = False) -> tuple[Any, Any]:
    """The mapping or list that a pointer leads into, and the key or position there.

    `new_key` lets the last step be a key that the mapping lacks, and `new_item` the position of an item to insert.
    """
    if not isinstance(pointer, str) or pointer[:1] not in ("", "/"):
        raise InputError("a path begins with /, as in /spec/replicas")
    steps = pointer.split("/")
    parent: Any = [root]
    slot: Any = 0
    for count, step in enumerate(steps, 1):
        parent, slot = parent[slot], step.replace("~1", "/").replace("~0", "~")
        is_last = count == len(steps)
        if isinstance(parent, list) and (step == "-" or _INDEX.fullmatch(step)):
            size = len(parent) + 1 if new_item and is_last else len(parent)
            slot = len(parent) if step == "-" else int(step)
            if slot < 0:
                slot += size
            exists = 0 <= slot < size
        else:
            exists = isinstance(parent, dict) and ((new_key and is_last) or slot in parent)
        if not exists:
            near = did_you_mean(step, parent if isinstance(parent, dict) else ())
            raise InputError(f"there is no {'/'.join(steps[:count])}{near}")
    return parent, slot
