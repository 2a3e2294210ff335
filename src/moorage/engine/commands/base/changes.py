"""What became of each release and each object between the two sides."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from msgspec import structs

from moorage.engine.commands.base.renames import Renames
from moorage.engine.commands.base.sides import Version, Versions
from moorage.engine.commands.compare import Key, compared, keyed
from moorage.engine.redact import Redactor
from moorage.engine.results import Action, Change, Outcome, Result
from moorage.errors import first_few
from moorage.health.state import State
from moorage.manifest.definition import Definition, Json, Ref
from moorage.manifest.secrets import MASK
from moorage.messages import Message, as_message
from moorage.sources.fetch.sops_stand_ins import Encrypted

_NOT_ENCRYPTED = Encrypted({})
Definers = Mapping[tuple[str, Key], list[Version]]  # the releases that define each object of each destination


class Changes:
    def __init__(
        self, base: Versions, head: Versions, places: tuple[str, str], only: Callable[[Json], bool] | None = None
    ) -> None:
        """`places` says where each side is, as in `cannot be read in the working tree`."""
        self._base, self._head, self._places, self._only = base, head, places, only
        self._renames = Renames(base, head)
        self._before, self._after = _definers(base), _definers(head)

    def of(self, key: Hashable) -> Result:
        """Returns the result for one release of either side."""
        old, new = self._base.get(key), self._head.get(key)
        shown = new or old
        assert shown
        release, redactor = shown.release, self._redactor
        result = Result("plan", (), release.name, release.namespace or "default", context=release.destination)
        if error := self._error(old, new):
            return replace(result, error=redactor.text(error), incomplete=True)
        objects, notes = list(self._objects(old, new)), list(self._notes(old, new))
        if shown.manifest is None:
            notes.append("not rendered, since the chart and its values are the same")
        if not (_writes(objects) and release.generator):  # a set's own change says more than each Application's
            objects += self._controller_change(old, new)
        for outcome, hides_objects in _encrypted_files(old, new):
            # A chart may only test such a value, so a stand-in need not change any object.
            if hides_objects or not _writes(objects):
                objects.append(outcome)
            paths = first_few([change.path for change in outcome.changes], 20)
            notes.append(Message(f"encrypted values differ in {outcome.ref.name}: {paths}", "encrypted-values"))
        warnings = list(self._warnings(key))
        if new and new.manifest is not None:
            warnings += new.manifest.warnings
            warnings += (Message(f"{name} gives no objects", "empty-source") for name in new.manifest.empty_sources)
        elif new and new.snapshot:  # these may say why the chart seems to be the same
            warnings += map(as_message, new.snapshot.warnings)
        return replace(
            result,
            objects=tuple(map(redactor.outcome, objects)),
            notes=tuple(map(redactor.text, notes)),
            warnings=tuple(each.changed(redactor.text) for each in warnings),
        )

    def of_root(self, name: str) -> Iterator[Result]:
        """Yields the changes, if there are any, to the root's objects that no release shows, such as an AppProject."""
        sides = self._base, self._head
        before, after = (keyed(next(filter(None, (v.release.root_objects for v in s.values())), ())) for s in sides)
        if not (before and after):  # a side with no release says nothing of its root
            return
        changed = []
        for key, definition in filter(self._is_selected, (before | after).items()):
            outcome = structs.replace(compared(before.get(key), after.get(key)), origin=str(definition.origin))
            is_listed = ("", key) in self._before or ("", key) in self._after
            is_release = all(("", definition.ref) in side for side in sides)  # that release shows the change
            if _writes([outcome]) and not (is_listed or is_release):
                changed.append(self._redactor.outcome(outcome))
        if changed:
            yield Result("plan", tuple(changed), name, changed[0].ref.namespace or "default")

    def _notes(self, old: Version | None, new: Version | None) -> Iterator[str]:
        if not old:
            yield "the release is new"
        elif not new and old.release.controller:
            yield "the release is removed"
        elif not new:
            yield "the release is removed; its objects stay until `moorage delete`"
        else:
            yield from different_settings(old, new)
            if not new.release.controller and old.release.namespace != new.release.namespace:
                yield "the release has another namespace; its old objects stay until `moorage delete`"
            elif not new.release.controller and old.release.release_name != new.release.release_name:
                yield "the release has another releaseName, so it is new; the old one stays until `moorage delete`"
        if new and new.release.suspended:
            yield "the release is suspended, so nothing changes until it is resumed"

    def _warnings(self, key: Hashable) -> Iterable[Message]:
        return self._renames.of(key)

    @cached_property
    def _redactor(self) -> Redactor:
        redactor = Redactor()
        for each in (*self._base.values(), *self._head.values()):
            if each.manifest is not None:
                redactor.learn_manifest(each.manifest)
        return redactor

    def _error(self, old: Version | None, new: Version | None) -> str:
        before, after = _cause(old, new, self._base), _cause(new, old, self._head)
        if before and before == after:
            return f"cannot be read on either side: {before}"
        places = zip(self._places, (before, after), strict=True)
        causes = [f"cannot be read {place}: {cause}" for place, cause in places if cause]
        return "\n".join(causes) or _hidden_objects(old, new) or _hidden_objects(new, old)

    def _objects(self, old: Version | None, new: Version | None) -> Iterator[Outcome]:
        if new:
            for key, definition in filter(self._is_selected, new.objects.items()):
                yield self._defined(key, definition, old, new)
        if old:
            kept = new.objects if new and new.release.destination == old.release.destination else {}
            for key, definition in filter(self._is_selected, old.objects.items()):
                if key not in kept:
                    yield self._dropped(key, definition, old, new)

    def _controller_change(self, old: Version | None, new: Version | None) -> Iterator[Outcome]:
        """A root, and what a generator makes, are among no release's objects, and yet a change to one is a change."""
        before, after = (each and each.release.definition for each in (old, new))
        if new and before and after and (new.release.generator or not new.parent):
            outcome = structs.replace(compared(before, after), origin=str(after.origin))
            is_listed = (new.cluster, (after.ref, "")) in self._after
            if outcome.changes and not is_listed and self._is_selected(((after.ref, ""), after)):
                yield outcome

    def _is_selected(self, entry: tuple[Key, Definition]) -> bool:
        return not self._only or self._only(entry[1].body)

    def _defined(self, key: Key, definition: Definition, old: Version | None, new: Version) -> Outcome:
        place = new.release.destination, key
        earlier = self._before.get(place, [])
        giver = next((each for each in earlier if each is old), earlier[0] if earlier else None)
        outcome = compared(giver.objects[key] if giver else None, definition)
        outcome = structs.replace(outcome, origin=str(definition.origin))
        if not giver:
            return structs.replace(outcome, notes=_unless(self._base, "defined"))
        if giver is old:
            return outcome
        is_shared = any(each.release.name == giver.release.name for each in self._after[place])
        note = (
            f"release {giver.release.name} defines it too" if is_shared else f"moves from release {giver.release.name}"
        )
        return structs.replace(outcome, action=Action.UPDATE, notes=(note,))

    def _dropped(self, key: Key, definition: Definition, old: Version, new: Version | None) -> Outcome:
        outcome, place = compared(definition, None), (old.release.destination, key)
        if takers := self._after.get(place):
            name = takers[0].release.name
            is_shared = any(each.release.name == name for each in self._before[place])
            reason = f"release {name} still defines it" if is_shared else f"moves to release {name}"
            return structs.replace(outcome, action=Action.KEEP, reason=reason)
        notes = _unless(self._head, "now defines")
        if new and new.release.options.get("prune") is False:
            notes += ("pruning is off, so it stays on the cluster",)
        return structs.replace(outcome, notes=notes)


def _writes(objects: Iterable[Outcome]) -> bool:
    return any(each.action and each.action.writes for each in objects)


def _definers(side: Versions) -> Definers:
    definers = defaultdict(list)
    for version in side.values():
        for key in version.objects:
            definers[version.release.destination, key].append(version)
    return dict(definers)


def _cause(own: Version | None, other: Version | None, side: Versions) -> str:
    """Why a side's version cannot be read. A release that the side lacks may lie in a part that cannot be read."""
    if own:
        return own.error
    if (whole := side.get("")) and whole.error:
        return whole.error
    while other:
        generator = other.release.generator
        for ref, cluster in (generator and generator.ref, other.cluster), _controller(other.parent):
            if (part := side.get((cluster, ref))) and part.error:
                return f"it comes from {part.release.name}, which cannot be read"
        other = other.parent
    return ""


def _controller(version: Version | None) -> tuple[Ref | None, str]:
    return (version.release.controller, version.cluster) if version else (None, "")


def _hidden_objects(one: Version | None, other: Version | None) -> str:
    """The objects of a file that only one side shows would seem to be new or deleted."""
    if not (one and other):
        return ""
    shown = {each.origin.file for each in other.objects.values()}
    hidden = [name for name, each in one.encrypted.items() if each.hides_objects and name in shown]
    return f"cannot be compared: on one side, SOPS hides the kinds or names in {first_few(hidden)}" if hidden else ""


def _unless(side: Versions, verb: str) -> tuple[str, ...]:
    if names := [each.release.name for each in side.values() if each.error and each.release.name]:
        return (f"unless {first_few(names)}, which cannot be read, {verb} it",)
    return ()


def different_settings(old: Version, new: Version) -> Iterator[str]:
    before, after = ({**each.release.options, "needs": each.release.needs} for each in (old, new))
    if keys := [key for key in before | after if before.get(key) != after.get(key)]:
        yield f"these settings differ too: {', '.join(keys)}"


def _encrypted_files(old: Version | None, new: Version | None) -> Iterator[tuple[Outcome, bool]]:
    """Yields each file whose encrypted values differ, and whether it hides its objects."""
    before, after = (each.encrypted if each else {} for each in (old, new))
    for name in {**after, **before}:
        was, now = before.get(name, _NOT_ENCRYPTED), after.get(name, _NOT_ENCRYPTED)
        changes = tuple(
            Change(path, MASK if path in was.digests else None, MASK if path in now.digests else None)
            for path in now.digests | was.digests
            if was.digests.get(path) != now.digests.get(path)
        )
        action = Action.CREATE if name not in before else Action.UPDATE if name in after else Action.DELETE
        if changes:
            outcome = Outcome(Ref("", "File", "", name), "", State.UNKNOWN, action=action, changes=changes)
            yield outcome, was.hides_objects or now.hides_objects
