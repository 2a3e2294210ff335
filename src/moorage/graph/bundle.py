"""From a manifest to the objects that a run sends, each with what its markers and instructions say."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from moorage.errors import InputError
from moorage.graph.flows import Instance, Unfolding, token
from moorage.graph.instructions import MAIN_FLOW, Template, read_instructions
from moorage.graph.model import Edge
from moorage.manifest.definition import Definition, GroupKind, Ref, blaming
from moorage.manifest.manifest import Manifest
from moorage.manifest.markers import is_local, read_markers
from moorage.manifest.order import distinct
from moorage.manifest.ordering import UNORDERED, Ordering
from moorage.manifest.policy import Policy
from moorage.manifest.scope import placed

_PREFIX_LENGTH = 55  # with its token, a hook's name still fits the label that a Job puts on its pods


class Replica(msgspec.Struct, frozen=True):
    """One copy of a flow, as a release's record keeps it."""

    flow: str
    name: str
    args: dict[str, str] = {}


@dataclass(frozen=True)
class Bundle:
    definitions: tuple[Definition, ...]  # every object to send, hooks included, in canonical order
    policies: Mapping[Ref, Policy]
    namespace: str
    is_namespaced: Callable[[GroupKind], bool]
    orderings: Mapping[Ref, Ordering] = field(default_factory=dict)  # only of the objects that have markers
    declared: tuple[Edge, ...] = ()  # by Dependencies
    retired: tuple[Edge, ...] = ()  # the order in which the leaving replicas were made
    of_replica: Mapping[str, frozenset[Ref]] = field(default_factory=dict)
    transient: frozenset[Ref] = frozenset()  # here only to see leaving replicas off


def expand(
    manifest: Manifest,
    *,
    namespace: str,
    is_namespaced: Callable[[GroupKind], bool],
    replicas: Sequence[Replica] = (),
    leaving: Sequence[Replica] = (),
) -> Bundle:
    """Unwrap Definitions, make the flows' objects, leave out what is never applied, and place everything."""
    instructions = read_instructions(manifest.definitions)
    templates = list(_applicable(instructions.templates))
    if not (instructions.dependencies or replicas or leaving):
        return _bundle(templates, namespace, is_namespaced)

    unfolding = Unfolding(instructions._replace(templates=templates), namespace, is_namespaced)
    main = unfolding.construct(MAIN_FLOW, "default", {})
    staying = {one.name: unfolding.construct(one.flow, one.name, one.args) for one in replicas}
    retired = {one.name: unfolding.construct(one.flow, one.name, one.args) for one in leaving}
    parting = {name: unfolding.destruct(part) for name, part in retired.items()}
    lasting = [main, *staying.values()]
    running = [*lasting, *parting.values()]

    instances: dict[Ref, Instance] = {}
    for part in reversed(running):  # where names coincide, the oldest replica's object stands
        instances |= part.objects
    return replace(
        _bundle([*unfolding.untouched, *(each.made() for each in instances.values())], namespace, is_namespaced),
        declared=tuple(edge for part in running for edge in part.edges),
        retired=tuple(edge for part in retired.values() for edge in part.edges),
        of_replica={name: frozenset(part.objects) for name, part in staying.items()}
        | {name: frozenset(retired[name].objects | part.objects) for name, part in parting.items()},
        transient=frozenset(instances).difference(*(part.objects for part in lasting)),
    )


def _bundle(templates: Iterable[Template], namespace: str, is_namespaced: Callable[[GroupKind], bool]) -> Bundle:
    definitions, policies, orderings = [], {}, {}
    for template, settings in templates:
        definitions.append(definition := placed(template, namespace, is_namespaced))
        policy, ordering = _markers(definition)
        if settings or definition.ref not in policies:
            policies[definition.ref] = replace(policy, **settings) if settings else policy
        if ordering is not UNORDERED:
            orderings[definition.ref] = ordering
    return Bundle(tuple(distinct(definitions)), policies, namespace, is_namespaced, orderings)


def _applicable(templates: Iterable[Template]) -> Iterator[Template]:
    """Those meant for the cluster, each with a name."""
    for template in templates:
        definition = template.definition
        if definition.ref.name and "annotations" not in definition.body["metadata"]:
            yield template
        elif not is_local(definition.body) and (markers := _markers(definition))[1].moments != frozenset():
            yield template if definition.ref.name else template._replace(definition=_named(definition, markers[0]))


def _named(definition: Definition, policy: Policy) -> Definition:
    if not policy.hook:
        raise InputError(f"{definition!r}: only a hook may use generateName, or every run would make another; name it")
    prefix = str(definition.body["metadata"]["generateName"])[:_PREFIX_LENGTH]
    return definition.with_metadata(name=prefix + token(definition.body), generateName=None)


def _markers(definition: Definition) -> tuple[Policy, Ordering]:
    with blaming(definition):
        return read_markers(definition.body)
