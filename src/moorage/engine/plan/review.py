"""A plan as keyed digests, and how it differs from the one that was reviewed.

An object is compared by its definition, its action, and the live values that the action overwrites. Those are always
found without the server, so that it does not matter whether the account that planned could dry-run.
"""

import hmac
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from moorage.engine.plan.model import Plan, Step
from moorage.engine.plan.objects import CONFIG_DIGEST
from moorage.engine.plan.renderings import CommonDefinition
from moorage.engine.plan.saved import Mark, Marks, SavedObject
from moorage.engine.results import Action
from moorage.engine.ssa.diff import differences
from moorage.engine.ssa.ignored import REPLICAS
from moorage.engine.ssa.ownership import uid_of
from moorage.engine.ssa.predict import predicted
from moorage.errors import first_few
from moorage.manifest.definition import Json, Ref
from moorage.manifest.paths import show_path

_CONFIG_DIGEST = show_path(("spec", "template", "metadata", "annotations", CONFIG_DIGEST))
# What an apply may turn out to do in place of what was planned without the server.
_MILDER = {(Action.UPDATE, Action.UNCHANGED), (Action.REPLACE, Action.UPDATE), (Action.DELETE, Action.KEEP)}
_FATES = {
    Action.CREATE: "be created",
    Action.UPDATE: "be updated",
    Action.REPLACE: "be replaced",
    Action.DELETE: "be deleted",
    Action.KEEP: "be kept",
    Action.UNCHANGED: "be left alone",
}


@dataclass(frozen=True)
class Digests:
    """The digests of one release's plan. `hide` takes secret values out of a text."""

    key: bytes
    hide: Callable[[str], str]
    plan: Plan | None  # None if the release cannot be rendered yet
    definitions: Sequence[CommonDefinition]
    unchecked: Container[Ref]

    def digest(self, *values: Any) -> str:
        return hmac.new(self.key, msgspec.json.encode(values, order="sorted"), "sha256").hexdigest()[:20]

    def marks(self, about: Any, values: Iterable[tuple[str, Any]]) -> Marks:
        """Digest each value together with what it is `about`, so that equal values in two places do not show."""
        return {self.digest(about, name): Mark(self.hide(name), self.digest(about, name, v)) for name, v in values}

    @cached_property
    def objects(self) -> dict[str, SavedObject]:
        found = {self.digest(each.identity): self._defined(each) for each in self.definitions}
        if not self.plan:
            return found
        for each in self.plan.deletions:
            if each.live or each.refusal:
                action, checked = Action.KEEP if each.keep else Action.DELETE, each.ref not in self.unchecked
                saved = SavedObject(self.hide(str(each.ref)), action=action, checked={} if checked else None)
                if each.live and not each.keep:
                    saved = replace(saved, deleted=self._content(each.ref, each.live))
                found.setdefault(self.digest((each.ref, 0)), saved)
        return found

    def differences(self, reviewed: Mapping[str, SavedObject]) -> Iterator[str]:
        definitions = {self.digest(each.identity): each for each in self.definitions}
        for key, named in {**reviewed, **self.objects}.items():
            old, new = (each.get(key, SavedObject(named.name)) for each in (reviewed, self.objects))
            if bool(old.definition) != bool(new.definition):
                yield f"{named.name} {'is new in' if new.definition else 'has left'} the sources"
            elif names := differing(old.definition, new.definition):
                yield f"{named.name} differs in the sources: {first_few(names)}"
            elif change := self._change(old, new, definitions.get(key)):
                yield f"{named.name} {change}"

    @cached_property
    def _steps(self) -> Mapping[Ref, Step]:
        return {step.desired.node: step for step in self.plan.steps} if self.plan else {}

    @cached_property
    def _generates(self) -> bool:
        return any(each.generated for each in self.definitions)

    def _defined(self, definition: CommonDefinition) -> SavedObject:
        identity, step = definition.identity, self._steps.get(definition.ref)
        name, parts = self.hide(str(identity[0])), self.marks(identity, _parts(definition.body))
        if not (step and step.action.writes):
            return SavedObject(name, parts)
        if step.action is Action.CREATE or step.desired.policy.hook:  # a hook's last copy may expire at any time
            return SavedObject(name, parts, Action.CREATE)
        changes = ((c.path, None) for c in step.changes if not self._is_generated(definition, c.path))
        checked = None if step.refusal or step.ref in self.unchecked else self.marks(identity, changes)
        deleted = self._content(step.ref, step.live) if step.action is Action.REPLACE and step.live else None
        return SavedObject(name, parts, step.action, *self._overwritten(definition, step), checked, deleted)

    def _content(self, ref: Ref, live: Json) -> Marks:
        """Digest the content of an object that is deleted, without its replicas, which an autoscaler may set."""
        content = {key: value for key, value in live.items() if key not in ("apiVersion", "metadata", "status")}
        parts = [(path, value) for path, value in _parts(content) if path != REPLICAS]
        return self.marks(("deleted", ref), [("metadata.uid", uid_of(live)), *parts])

    def _overwritten(self, definition: CommonDefinition, step: Step) -> tuple[Marks, Marks]:
        """Digest the live values that the step overwrites, keeping apart those that generated values replace."""
        live = step.live
        after = live and self.plan and predicted(step.desired, live, step.ownership, self.plan.release.id)
        values = {show_path(each.path): each.before for each in differences(live, after)}
        generated = {path: values.pop(path) for path in list(values) if self._is_generated(definition, path)}
        return self.marks(definition.identity, values.items()), self.marks(definition.identity, generated.items())

    def _is_generated(self, definition: CommonDefinition, path: str) -> bool:
        is_inside = any(f"{path}.".startswith((f"{each}.", f"{each}[")) for each in definition.generated)
        return is_inside or (path == _CONFIG_DIGEST and self._generates)

    def _change(self, old: SavedObject, new: SavedObject, definition: CommonDefinition | None) -> str:
        """Describe how an object's plan has changed since the review, although its definition has not."""
        step, fields = definition and self._steps.get(definition.ref), new.fields
        passed_over = old.generated.keys() ^ new.generated.keys()
        if old.deleted is not None and new.deleted is not None and (names := differing(old.deleted, new.deleted)):
            return _edited(names)
        if _is_idle(old) and _is_idle(new):
            return _edited(differing(old.generated, new.generated, passed_over))
        if old.action is not new.action:
            fate = f"was to {_FATES[old.action]}, and would now {_FATES[new.action]}"
            if old.checked is not None or (old.action, new.action) not in _MILDER:
                changed = [mark.name for mark in (new.checked or new.fields).values()]
                return f"{fate}: {first_few(changed)}" if changed else fate
            if definition and step and new.action is Action.UNCHANGED:
                fields, _ = self._overwritten(definition, step)
        if definition and step and REPLICAS in step.desired.ignored:  # the reviewer may not have seen its autoscaler
            passed_over.add(self.digest(definition.identity, REPLICAS))
        if names := differing(old.fields | old.generated, fields | new.generated, passed_over):
            return _edited(names)
        if old.checked is not None and new.checked is not None and (names := differing(old.checked, new.checked)):
            return f"would get other changes from the server: {first_few(names)}"
        return ""


def differing(old: Marks, new: Marks, but: Container[str] = ()) -> list[str]:
    """Return the names of the marks that only one side has, or whose digests differ."""
    old_digests, new_digests = ({key: mark.digest for key, mark in each.items()} for each in (old, new))
    return [m.name for key, m in (old | new).items() if key not in but and old_digests.get(key) != new_digests.get(key)]


def _is_idle(saved: SavedObject) -> bool:
    """Whether nothing changes but generated values. Today's date is a change on some days, and on others none."""
    changes = saved.fields if saved.checked is None else saved.checked
    return not saved.action.writes or (saved.action is Action.UPDATE and not changes)


def _edited(fields: Sequence[str]) -> str:
    return f"has changed in the cluster: {first_few(fields)}" if fields else ""


def _parts(body: Json) -> Iterator[tuple[str, Any]]:
    """Yield the body's top two levels of fields, which are enough to say where it differs."""
    for key, value in body.items():
        if isinstance(value, dict) and value:
            yield from ((show_path((key, inner)), item) for inner, item in value.items())
        else:
            yield key, value
