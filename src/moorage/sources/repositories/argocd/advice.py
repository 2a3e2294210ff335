"""The lines that make Argo CD keep an order, or keep objects."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from moorage.errors import InputError
from moorage.manifest.definition import Definition, GroupKind, dig, mappings_at, strings_at
from moorage.sources.project.model import ProjectRelease
from moorage.sources.repositories.advice import Advice
from moorage.sources.repositories.argocd.application import APPLICATION, APPLICATION_SET
from moorage.sources.repositories.argocd.application_set import FINALIZER
from moorage.sources.repositories.argocd.order import WAVE, wave_of

_OPTIONS = "argocd.argoproj.io/sync-options"


class ArgoAdvisor:
    def serves(self, kind: GroupKind) -> bool:
        return kind in (APPLICATION, APPLICATION_SET, (APPLICATION[0], "AppProject"))

    def is_ordered(self, waiting: Sequence[Definition], awaited: Sequence[Definition]) -> bool:
        """A wave may also be on an ApplicationSet, or on a parent's own object."""
        with suppress(InputError):  # a wave that is no number declares nothing
            return not _is_generated(waiting[-1]) and wave_of(waiting[-1]) > wave_of(awaited[-1])
        return False

    def order(
        self, waiting: Sequence[Definition], awaited: Sequence[Definition], *, is_reversed: bool
    ) -> Advice | None:
        subject, needed = waiting[-1], awaited[-1]
        if _is_generated(subject):
            steps = f"whose steps select {needed.ref.name} before {subject.ref.name}"
            return Advice(subject, f"add `strategy: {{type: RollingSync}}` to their ApplicationSet, {steps}")
        with suppress(InputError):
            return Advice(subject, f'add the annotation `{WAVE}: "{wave_of(needed) + 1}"` to {subject.ref}')
        return None

    def wait_for_children(self, controller: Definition) -> Advice | None:
        """That depends on a health check in Lua, which moorage does not read."""
        return None

    def keep_release(self, controller: Definition) -> Advice | None:
        finalizers = strings_at(controller.body, "metadata", "finalizers")
        if not (finalizer := next((each for each in finalizers if each.startswith(FINALIZER)), None)):
            return None
        if _is_generated(controller):
            line = "syncPolicy: {preserveResourcesOnDeletion: true}"
            return Advice(
                controller, f"add `{line}` to the spec of its ApplicationSet, whose template has no finalizer"
            )
        return Advice(controller, f"remove the finalizer `{finalizer}` from {controller.ref}")

    def keep_object(self, controller: Definition, dropped: Definition) -> Advice | None:
        options = {each.strip() for each in str(dropped.annotations.get(_OPTIONS)).split(",")}
        if options & {"Prune=false", "Prune=confirm"}:
            return None
        if not dig(controller.body, "spec", "syncPolicy", "automated", "prune"):
            return None
        return Advice(dropped, f"add the annotation `{_OPTIONS}: Prune=false` to {dropped.ref}")

    def reinstalls(self, old: ProjectRelease, new: ProjectRelease) -> Iterator[tuple[str, Advice]]:
        """Argo CD keeps no Helm release, so it never uninstalls one."""
        return iter(())


ADVISOR = ArgoAdvisor()


def _is_generated(application: Definition) -> bool:
    return any(
        each.get("kind") == APPLICATION_SET[1] for each in mappings_at(application.body, "metadata", "ownerReferences")
    )
