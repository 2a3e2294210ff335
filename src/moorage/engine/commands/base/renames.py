"""Renames and moves that a repository's controller carries out by uninstalling, or by deleting data."""

from collections.abc import Hashable, Iterator
from functools import cached_property

from moorage.engine.commands.base.sides import Version, Versions
from moorage.engine.plan.guard import holds_data
from moorage.errors import first_few
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref
from moorage.messages import Message
from moorage.sources.repositories.advice import Advice, advisor_of


class Renames:
    def __init__(self, base: Versions, head: Versions) -> None:
        self._base, self._head = base, head

    def of(self, key: Hashable) -> Iterator[Message]:
        """Yields the warnings about a release of the base, which both sides can read or the working tree lacks."""
        old, new = self._base.get(key), self._head.get(key)
        if not (old and (controller := old.release.definition)):
            return
        advisor = advisor_of(controller.ref)
        if not new:
            heir = next((each for each in self._new if _inherits(each, old)), None)
            if heir and _is_pruned(old, controller) and (advice := advisor.keep_release(controller)):
                cause = f"{controller.ref} becomes {heir.release.controller}"
                yield self._warning(
                    f"{cause}, so the controller deletes the old one with {_contents(old)}", advice, old
                )
            return
        if reinstalls := list(advisor.reinstalls(old.release, new.release)):
            for cause, advice in reinstalls:
                yield self._warning(f"{cause}, so the controller first uninstalls {_contents(old)}", advice, new)
            return
        for dropped in (each for key, each in old.objects.items() if key not in new.objects):
            loss = self._loss(dropped, old, new)
            if loss and (advice := advisor.keep_object(new.release.definition or controller, dropped)):
                yield self._warning(loss, advice, old)

    @cached_property
    def _new(self) -> list[Version]:
        return [each for key, each in self._head.items() if key not in self._base]

    @cached_property
    def _definers(self) -> dict[tuple[str, Ref], str]:
        """The name of a release that defines each object in the working tree."""
        releases = self._head.values()
        return {(each.release.destination, ref): each.release.name for each in releases for ref, _ in each.objects}

    def _loss(self, dropped: Definition, old: Version, new: Version) -> str:
        """The release that loses an object may prune it before the one that gains it has taken it over."""
        ref = dropped.ref
        if taker := self._definers.get((old.release.destination, ref)):
            is_release = any(each.release.controller == ref for each in self._base.values())
            if _has_data(dropped) or (is_release and advisor_of(ref).keep_release(dropped)):
                return f"{ref} moves to {taker}, and the controller may first delete it with all that it holds"
            return ""
        added = (other for other, suffix in new.objects if (other, suffix) not in old.objects)
        if _has_data(dropped) and (heir := next((each for each in added if each.group_kind == ref.group_kind), None)):
            return f"{ref} becomes {heir}, so the controller deletes the old one with its data"
        return ""

    def _warning(self, loss: str, advice: Advice, version: Version) -> Message:
        """What only the base has must be changed there, by a commit that the controller applies before the rename."""
        place = advice.subject.origin
        when = "" if any(version is each for each in self._head.values()) else ", in a commit before this one"
        text = f"{loss}; to prevent that, {advice.text} ({place}){when}"
        return Message(text, "destructive-rename", file=place.file, line=place.line)


def _inherits(new: Version, old: Version) -> bool:
    """Whether a new release has one of the old one's objects, or its charts."""
    if not (new.release.controller and old.release.controller) or new.release.destination != old.release.destination:
        return False
    before, after = ({c.name for c in each.manifest.charts} if each.manifest else set() for each in (old, new))
    own = (key for key in old.objects if key[0].group_kind != kinds.NAMESPACE)
    return bool(before and before == after) or any(key in new.objects for key in own)


def _is_pruned(version: Version, controller: Definition) -> bool:
    """Whether the controller deletes the release's own object once the repository lacks it."""
    if version.release.generator or not (version.parent and (parent := version.parent.release.definition)):
        return True
    return advisor_of(parent.ref).keep_object(parent, controller) is not None


def _has_data(definition: Definition) -> bool:
    return holds_data(definition.body) or definition.ref.group_kind in kinds.CONTAINERS


def _contents(version: Version) -> str:
    data = [str(each.ref) for each in version.objects.values() if _has_data(each)]
    return f"all its objects, and the data of {first_few(data)}" if data else "all its objects"
