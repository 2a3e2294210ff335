"""Each definition's final form, and its digest."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from moorage.engine.plan.resources import Resources
from moorage.engine.ssa.ignored import REPLICAS, scale_target, without_placeholders
from moorage.engine.ssa.request import Desired
from moorage.errors import InputError, did_you_mean
from moorage.graph.bundle import Bundle
from moorage.health.judge import declares_status, needs_status
from moorage.health.rules import check_expression
from moorage.manifest import kinds
from moorage.manifest.crds import drop_nulls, has_nulls, schema_of
from moorage.manifest.definition import Definition, GroupKind, Json, Ref
from moorage.manifest.paths import parse_path, with_value
from moorage.manifest.policy import Policy
from moorage.manifest.references import references
from moorage.messages import Message
from moorage.release.record import Settings, digest_of

T = TypeVar("T")

CONFIG_DIGEST = "moorage.dev/config-digest"
CONFIG_KINDS = {kinds.CONFIG_MAP, kinds.SECRET}
ROLLING = {kinds.DEPLOYMENT, kinds.STATEFUL_SET, kinds.DAEMON_SET}


def desired_objects(
    bundle: Bundle, resources: Resources, live_crds: Mapping[GroupKind, Json], settings: Settings, release_id: str
) -> dict[Ref, Desired]:
    """The final form of each definition that `resources` has resolved."""
    definitions = {d.ref: d for d in bundle.definitions if d.ref in resources.by_ref}
    crds = {**live_crds, **resources.crds}
    reports = {
        r: declares_status(crds[r.group_kind], r.version) if r.group_kind in crds else r.has_status
        for r in set(resources.by_ref.values())
        if r.group not in kinds.BUILT_IN_GROUPS
    }
    autoscaled = set(map(scale_target, (d.body for d in definitions.values())))
    ignored = [(_matching(rule, list(definitions)), _split_rule(rule)[2]) for rule in settings.ignore_paths]
    ruled = {rule.group_kind for rule in settings.health_rules}

    objects = {}
    for ref, definition in definitions.items():
        resource, policy = resources.by_ref[ref], bundle.policies[ref]
        body = without_placeholders(definition)
        if has_nulls(body):
            schema = schema_of(crds.get(ref.group_kind), resource.version) if resource in reports else None
            body = drop_nulls(body, schema)
        if used := followed_config(definition, policy, settings):
            body = _with_config_digest(body, used, definitions, settings, release_id)
        paths = (*(path for refs, path in ignored if ref in refs), *policy.ignore_paths)
        if ref in autoscaled:
            paths += (REPLICAS,)
        digest = digest_of([body, repr(tuple(_parse_for(definition, parse_path, path) for path in paths))])
        if policy.ready_when:
            _parse_for(definition, check_expression, policy.ready_when)
        final = definition.with_body(body)
        whole = needs_status(body) or ref.group_kind in ruled or bool(policy.ready_when)
        objects[ref] = Desired(final, resource, policy, paths, digest, whole, reports.get(resource, True), ref)
    return objects


def unmatched_paths(rules: Sequence[str], refs: Sequence[Ref]) -> Iterator[Message]:
    """A warning for each ignored path that names no object."""
    for rule in rules:
        if not _matching(rule, refs):
            hint = did_you_mean("/".join(_split_rule(rule)[:2]), (f"{ref.kind}/{ref.name}" for ref in refs))
            text = f"the ignored path {rule} names no object of the release{hint}"
            yield Message(text, "unmatched-ignore", path=rule)


def _split_rule(rule: str) -> tuple[str, str, str]:
    # The rule is split at the last colon before any bracket, since RBAC names and map keys may both hold colons.
    if not (parts := re.fullmatch(r"([^/]+)/([^[]+):(.+)", rule)):
        raise InputError(f"cannot read the ignored path {rule!r}: write KIND/NAME:PATH")
    parse_path(parts[3])
    return parts[1], parts[2], parts[3]


def _matching(rule: str, refs: Sequence[Ref]) -> set[Ref]:
    kind, name, _ = _split_rule(rule)
    return {ref for ref in refs if ref.kind.lower() == kind.lower() and name in (ref.name, "*")}


def followed_config(definition: Definition, policy: Policy, settings: Settings) -> list[Ref]:
    """The ConfigMaps and Secrets whose changes are to restart this object's pods."""
    if definition.ref.group_kind not in ROLLING or not (settings.roll_on_config or policy.roll_on_config):
        return []
    return sorted({each.target for each in references(definition) if each.target.group_kind in CONFIG_KINDS})


def config_digest(config: Iterable[Definition], salt: str, *others: str) -> str:
    return digest_of([salt, [[each.body.get(key) for key in ("data", "binaryData")] for each in config], *others])


def _with_config_digest(
    body: Json, used: Sequence[Ref], definitions: Mapping[Ref, Definition], settings: Settings, salt: str
) -> Json:
    """The body with a digest of its pods' ConfigMaps and Secrets as an annotation, so that a change rolls the pods."""
    own = [definitions[ref] for ref in used if ref in definitions]
    others = [digest for ref in used if (digest := settings.sibling_config.get(str(ref)))]
    path = ("spec", "template", "metadata", "annotations", CONFIG_DIGEST)
    return with_value(body, path, config_digest(own, salt, *others)) if own or others else body


def _parse_for(definition: Definition, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"{definition!r}: {error}") from None
