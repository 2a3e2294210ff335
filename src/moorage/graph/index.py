"""The objects of a graph, arranged for the look-ups that rules make."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind
from moorage.manifest.definition import Definition, GroupKind, Json, Ref, labels_of, mapping_at

_RUN_TO_AN_END = (kinds.JOB, kinds.CRON_JOB)


class Index:
    """Every listing keeps the order that the definitions came in."""

    def __init__(self, definitions: Iterable[Definition]) -> None:
        self.by_ref = {definition.ref: definition for definition in definitions}
        self.by_kind: dict[GroupKind, list[Definition]] = {}
        for ref, definition in self.by_ref.items():
            self.by_kind.setdefault(ref[:2], []).append(definition)

    def of(self, *group_kinds: GroupKind) -> Iterator[Definition]:
        for group_kind in group_kinds:
            yield from self.by_kind.get(group_kind, ())

    @cached_property
    def workloads(self) -> list[Definition]:
        """Whatever makes pods, and Pods themselves."""
        return list(self.of(*kinds.POD_TEMPLATES))

    @cached_property
    def crds(self) -> dict[GroupKind, Definition]:
        """Each CRD, by the kind that it defines."""
        return {defined_kind(crd.body): crd for crd in self.of(kinds.CRD)}

    def behind(self, service: Ref) -> list[Ref]:
        """The workloads whose pods serve a Service. Charts give their Jobs the same labels, but those serve nothing."""
        selector = mapping_at(self.by_ref[service].body, "spec", "selector") if service in self.by_ref else {}
        if not selector:
            return []
        holders = [self._labelled.get((service.namespace, key, str(value)), {}) for key, value in selector.items()]
        return [ref for ref in min(holders, key=len) if all(ref in others for others in holders)]

    @cached_property
    def _labelled(self) -> dict[tuple[str, str, str], dict[Ref, None]]:
        labelled = defaultdict[tuple[str, str, str], dict[Ref, None]](dict)
        for workload in self.workloads:
            if workload.ref.group_kind not in _RUN_TO_AN_END:
                for key, value in labels_of(template_of(workload)).items():
                    labelled[workload.ref.namespace, key, str(value)][workload.ref] = None
        return labelled


def template_of(workload: Definition) -> Json:
    return kinds.pod_template(workload.ref.group_kind, workload.body)


def strings_at(value: Json, key: str) -> list[str]:
    """The strings in the list under this key, or none, whatever is really there."""
    found = value.get(key)
    return [item for item in found if isinstance(item, str)] if isinstance(found, list) else []
