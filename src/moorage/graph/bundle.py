"""From a manifest to the objects that a run sends, each with what its markers and instructions say."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from moorage.errors import InputError
from moorage.graph.flows import Instance, Unfolding, token
from moorage.graph.instructions import MAIN_FLOW, Template, read_instructions
from moorage.graph.model import Edge
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, GroupKind, Ref, blaming
from moorage.manifest.manifest import Manifest
from moorage.manifest.markers import is_local, read_markers
from moorage.manifest.order import distinct
from moorage.manifest.ordering import UNORDERED, Ordering, hook_marker
from moorage.manifest.policy import Hook, Policy
from moorage.manifest.scope import placed

_PREFIX_LENGTH = 55  # with its token, a hook's name still fits the label that a Job puts on its pods


class Replica(msgspec.Struct, frozen=True):
    """One copy of a flow, as a release's record keeps it."""

    flow: str
    name: str
    args: dict[str, str] = {}


@dataclass(frozen=True)
class Bundle:
    """A release's final objects. A hook with an earlier definition's name has a new ref, and the same body."""

    definitions: tuple[Definition, ...]  # every object to send, hooks included, in canonical order
    policies: Mapping[Ref, Policy]
    namespace: str
    is_namespaced: Callable[[GroupKind], bool]
    orderings: Mapping[Ref, Ordering] = field(default_factory=dict)  # only of the objects that have markers
    declared: tuple[Edge, ...] = ()  # by Dependencies
    retired: tuple[Edge, ...] = ()  # the order in which the leaving replicas were made
    of_replica: Mapping[str, frozenset[Ref]] = field(default_factory=dict)
    transient: frozenset[Ref] = frozenset()  # objects that exist only while leaving replicas are destroyed
    tests: frozenset[Ref] = frozenset()  # the hooks that only a test runs, be they among the definitions or not

    @property
    def objects(self) -> list[Definition]:
        """The definitions, each under its real name."""
        return [
            each if each.ref.name == each.body["metadata"]["name"] else each.with_body(each.body)
            for each in self.definitions
        ]


def expand(
    manifest: Manifest,
    *,
    namespace: str,
    is_namespaced: Callable[[GroupKind], bool],
    replicas: Sequence[Replica] = (),
    leaving: Sequence[Replica] = (),
    with_tests: bool = False,
) -> Bundle:
    """Unwraps Definitions, makes the flows' objects, leaves out what is never applied, and places everything."""
    instructions = read_instructions(manifest.definitions)
    templates = list(_applicable(instructions.templates))
    if not (instructions.dependencies or replicas or leaving):
        return _bundle(templates, namespace, is_namespaced, with_tests)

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
        _bundle(
            [*unfolding.untouched, *(each.made() for each in instances.values())], namespace, is_namespaced, with_tests
        ),
        declared=tuple(edge for part in running for edge in part.edges),
        retired=tuple(edge for part in retired.values() for edge in part.edges),
        of_replica={name: frozenset(part.objects) for name, part in staying.items()}
        | {name: frozenset(retired[name].objects | part.objects) for name, part in parting.items()},
        transient=frozenset(instances).difference(*(part.objects for part in lasting)),
    )


def _bundle(
    templates: Iterable[Template], namespace: str, is_namespaced: Callable[[GroupKind], bool], with_tests: bool
) -> Bundle:
    objects = [(placed(template, namespace, is_namespaced), settings) for template, settings in templates]
    overrides = {definition.ref: settings for definition, settings in objects if settings}
    definitions, policies, orderings, tests = [], dict[Ref, Policy](), {}, set()
    for definition in distinct(definition for definition, _ in objects):
        policy, ordering = _markers(definition)
        if ordering.moments == frozenset({"test"}):
            tests.add(definition.ref)
            if not with_tests:
                continue
        if settings := overrides.get(definition.ref):
            policy = replace(policy, **settings)
        if first := policies.get(definition.ref):
            if not policy.hook:  # it holds data, so it is made once, whichever marker it has
                continue
            if not first.hook and definition.ref.group_kind not in kinds.RUN_ONCE:
                policy, ordering = _in_place(policy, policy.hook, ordering)
            name = f"{definition.ref.name} ({hook_marker(definition.annotations)})"
            definition = replace(definition, ref=definition.ref._replace(name=name))
        definitions.append(definition)
        policies[definition.ref] = policy
        if ordering is not UNORDERED:
            orderings[definition.ref] = ordering
    return Bundle(tuple(definitions), policies, namespace, is_namespaced, orderings, tests=frozenset(tests))


def _in_place(policy: Policy, hook: Hook, ordering: Ordering) -> tuple[Policy, Ordering]:
    """The markers of a hook with an ordinary object's name. Once that is written, it stands for the hook too."""
    moments = hook.moments - {"post-install", "post-upgrade", "post-rollback"}
    return replace(policy, hook=Hook(moments, in_place=True)), replace(ordering, moments=moments)


def _applicable(templates: Iterable[Template]) -> Iterator[Template]:
    """The templates that are meant for the cluster, each with a name."""
    for template in templates:
        definition = template.definition
        if definition.ref.name and "annotations" not in definition.body["metadata"]:
            yield template
        elif not is_local(definition.body) and (markers := _markers(definition))[1].moments != frozenset():
            yield template if definition.ref.name else template._replace(definition=_named(definition, markers[0]))


def _named(definition: Definition, policy: Policy) -> Definition:
    if not policy.hook:
        with blaming(definition):
            raise InputError("only a hook may use generateName, or every run would make another; name it")
    prefix = str(definition.body["metadata"]["generateName"])[:_PREFIX_LENGTH]
    return definition.with_metadata(name=prefix + token(definition.body), generateName=None)


def _markers(definition: Definition) -> tuple[Policy, Ordering]:
    with blaming(definition):
        return read_markers(definition.body)
