"""What to add to a repository, in the words of its controller."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import NamedTuple, Protocol

from moorage.manifest.definition import Definition, GroupKind, Ref
from moorage.sources.project.model import ProjectRelease

_TOOLS = ("argocd", "flux")


class Advice(NamedTuple):
    subject: Definition  # the object to change
    text: str  # an instruction, which begins with its verb


class Advisor(Protocol):
    """A chain is an object, the controller's object that applies it, what applies or generates that, and so on.

    Of two chains, each ends just below the first link that they share.
    """

    def serves(self, kind: GroupKind) -> bool:
        """Whether the kind is the controller's own, and so is there before the repository is read."""

    def is_ordered(self, waiting: Sequence[Definition], awaited: Sequence[Definition]) -> bool:
        """Whether the chains declare the order in a way that `needs` cannot hold."""

    def order(
        self, waiting: Sequence[Definition], awaited: Sequence[Definition], *, is_reversed: bool
    ) -> Advice | None:
        """How to have the first chain's object applied after the second's, if a line can do that.

        With `is_reversed`, the repository declares the opposite order.
        """

    def wait_for_children(self, controller: Definition) -> Advice | None:
        """How to keep it from being ready before the releases that it defines. It is None if it may wait already."""

    def keep_release(self, controller: Definition) -> Advice | None:
        """How to keep a release's objects when this is deleted. It is None if they stay anyway."""

    def keep_object(self, controller: Definition, dropped: Definition) -> Advice | None:
        """How to keep an object that leaves the release. It is None if the object stays anyway."""

    def reinstalls(self, old: ProjectRelease, new: ProjectRelease) -> Iterator[tuple[str, Advice]]:
        """Yields each change that makes the controller uninstall the release first, with the way to prevent that."""


def advisor_of(controller: Ref) -> Advisor:
    advisors = (import_module(f"moorage.sources.repositories.{tool}.advice").ADVISOR for tool in _TOOLS)
    found: Advisor = next(each for each in advisors if each.serves(controller.group_kind))
    return found
