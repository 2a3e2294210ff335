"""An Application's `ignoreDifferences`, as the paths that moorage leaves at their live values."""

import json
import re
from collections.abc import Iterator, Sequence

from moorage.manifest.definition import Definition
from moorage.manifest.paths import Named, Path, Segment, pointer_path, show_path
from moorage.sources.repositories.argocd.application import IgnoredDifference
from moorage.sources.repositories.globs import matches_text

_QUOTED = r'"[^"\\\x00-\x1f]*"'
_JQ_STEP = re.compile(
    rf"""\s*(?:\|\s*(?=\.))?(?:
        \.?\[\]\??\s*\|\s*select\(\s*\.(?P<by>\w+)\s*==\s*"(?P<value>[^]"\\]+)"\s*\)
      | (?P<every>\.?\[\])
      | \.?\[(?P<index>\d{{1,9}})\]
      | (?:\.?\[(?P<bracketed>{_QUOTED})\] | \.(?P<quoted>{_QUOTED}))
      | \.(?P<key>[A-Za-z_]\w*)
    )\??\s*""",
    re.VERBOSE,
)


def ignored_paths(rules: Sequence[IgnoredDifference], objects: Sequence[Definition]) -> list[str]:
    """Returns the rules in the form of `--ignore-path`, for the objects that they match."""
    found: list[str] = []
    for rule in rules:
        from_jq = [path for each in rule.jq_path_expressions if (path := _jq_path(each))]
        for each in (each for each in objects if each.ref.name and _matches(rule, each)):
            paths = [*(pointer_path(pointer, each.body) for pointer in rule.json_pointers), *from_jq]
            found += (f"{each.ref.kind}/{each.ref.name}:{show_path(path)}" for path in paths if path)
    return list(dict.fromkeys(found))


def not_followed(rules: Sequence[IgnoredDifference]) -> Iterator[str]:
    """Yields a warning for each part of a rule whose differences moorage will still show."""
    for rule in rules:
        for expression in rule.jq_path_expressions:
            if not _jq_path(expression):
                yield f"ignoreDifferences has the jq expression {expression.strip()!r}, which moorage does not follow"
        if rule.managed_fields_managers:
            yield f"ignoreDifferences has managedFieldsManagers for {rule.kind}, which moorage does not follow"


def _matches(rule: IgnoredDifference, definition: Definition) -> bool:
    ref = definition.ref
    is_named = rule.name in ("", ref.name) and rule.namespace in ("", ref.namespace)
    return is_named and matches_text(rule.kind, ref.kind) and matches_text(rule.group, ref.group)


def _jq_path(expression: str) -> Path:
    """Reads keys, positions, `[]` and a `select` by one key. Anything else gives an empty path."""
    path: list[Segment] = []
    position = 0
    while position < len(expression):
        if not (step := _JQ_STEP.match(expression, position)):
            return ()
        position = step.end()
        if step["by"]:
            path.append(Named(step["by"], step["value"]))
        elif step["every"]:
            path.append(...)
        elif step["index"]:
            path.append(int(step["index"]))
        else:
            path.append(step["key"] or json.loads(step["bracketed"] or step["quoted"]))
    return tuple(path)
