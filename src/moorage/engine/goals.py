"""Each object exactly as the cluster is to have it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from moorage.engine.catalog import Catalog
from moorage.engine.session import Session
from moorage.engine.ssa.ignored import REPLICAS, scale_target, without_placeholders
from moorage.errors import InputError, did_you_mean
from moorage.graph.bundle import Bundle
from moorage.health.judge import declares_status, needs_status
from moorage.health.rules import check_expression
from moorage.kube.discovery import Resource
from moorage.manifest import kinds
from moorage.manifest.crds import schema_of
from moorage.manifest.definition import Definition, Json, Ref, mapping_at
from moorage.manifest.nulls import drop_nulls, has_nulls
from moorage.manifest.paths import Path, parse_path, with_value
from moorage.manifest.policy import Policy
from moorage.manifest.references import references
from moorage.release.record import Member, Settings, digest_of

T = TypeVar("T")

CONFIG_DIGEST = "moorage.dev/config-digest"
_ROLLING = {kinds.DEPLOYMENT, kinds.STATEFUL_SET, kinds.DAEMON_SET}


@dataclass(frozen=True, slots=True)
class Goal:
    definition: Definition
    resource: Resource
    policy: Policy
    ignored: tuple[Path, ...]  # fields whose live value stands
    digest: str
    needs_status: bool  # its metadata alone does not show its health
    declares_status: bool

    @property
    def ref(self) -> Ref:
        return self.definition.ref

    @property
    def expires(self) -> bool:
        """Whether it is a Job that Kubernetes removes once it has finished."""
        return self.ref.group_kind == kinds.JOB and "ttlSecondsAfterFinished" in mapping_at(
            self.definition.body, "spec"
        )

    @property
    def member(self) -> Member:
        """Its line in the inventory, before anything is known of the live object."""
        # A CRD's status is large, and discovery says as much.
        has_status = self.needs_status and self.ref.group_kind != kinds.CRD
        return Member(*self.ref, self.resource.version, has_status=has_status)

    def with_markers(self, member: Member) -> Member:
        """The line, with the keep markers that may not have reached the object. Those that have are read from it."""
        unwritten = self.policy.write != "always" or not member.digest.startswith(self.digest)
        on_prune, on_delete = unwritten and self.policy.keep_on_prune, unwritten and self.policy.keep_on_delete
        return replace(member, keep_on_prune=on_prune, keep_on_delete=on_delete)


async def goals_of(session: Session, catalog: Catalog, bundle: Bundle, settings: Settings) -> dict[Ref, Goal]:
    definitions = {d.ref: d for d in bundle.definitions}
    resources = {ref: catalog.resource(d) for ref, d in definitions.items()}
    with_nulls = {ref for ref, d in definitions.items() if has_nulls(d.body)}
    custom = {r for r in set(resources.values()) if r.group not in kinds.BUILT_IN_GROUPS}
    wanted = list({r for r in custom if catalog.defines(r) or not r.has_status} | {resources[r] for r in with_nulls})
    crds = dict(zip(wanted, await session.together(map(catalog.crd, wanted)), strict=True))
    reports = {r: declares_status(crd, r.version) if (crd := crds.get(r)) else r.has_status for r in custom}
    autoscaled = set(map(scale_target, (d.body for d in bundle.definitions)))
    ignored = _ignored_paths(session, settings.ignore_paths, list(definitions))
    ruled = {rule.group_kind for rule in settings.health_rules}

    goals = {}
    for ref, definition in definitions.items():
        resource, policy = resources[ref], bundle.policies[ref]
        body = without_placeholders(definition)
        if ref in with_nulls:
            body = drop_nulls(body, schema_of(crds[resource], resource.version) if resource in custom else None)
        if ref.group_kind in _ROLLING and (settings.roll_on_config or policy.roll_on_config):
            body = _with_config_digest(body, definition, definitions, session.store.id)
        own_paths = [_naming(definition, parse_path, text) for text in policy.ignore_paths]
        paths = (*ignored.get(ref, ()), *own_paths, *([REPLICAS] if ref in autoscaled else ()))
        digest = digest_of([body, repr(paths)])
        if policy.ready_when:
            _naming(definition, check_expression, policy.ready_when)
        final = Definition(ref, body, definition.origin)
        whole = needs_status(body) or ref.group_kind in ruled or bool(policy.ready_when)
        goals[ref] = Goal(final, resource, policy, paths, digest, whole, reports.get(resource, True))
    return goals


def _with_config_digest(body: Json, workload: Definition, definitions: dict[Ref, Definition], salt: str) -> Json:
    """With a pod annotation that changes, and so rolls the pods, whenever a ConfigMap or Secret they use does."""
    used = {r.target for r in references(workload) if r.target.group_kind in (kinds.CONFIG_MAP, kinds.SECRET)}
    data = [[definitions[r].body.get(key) for key in ("data", "binaryData")] for r in sorted(used & definitions.keys())]
    path = ("spec", "template", "metadata", "annotations", CONFIG_DIGEST)
    return with_value(body, path, digest_of([salt, data])) if data else body


def _naming(definition: Definition, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"{definition!r}: {error}") from None


def _ignored_paths(session: Session, rules: Sequence[str], refs: Sequence[Ref]) -> dict[Ref, list[Path]]:
    paths: dict[Ref, list[Path]] = {}
    for rule in rules:
        # The last colon before any bracket, since RBAC names and map keys may both hold colons.
        if not (parts := re.fullmatch(r"([^/]+)/([^[]+):(.+)", rule)):
            raise InputError(f"cannot read the ignored path {rule!r}: write KIND/NAME:PATH")
        kind, name, path = parts[1].lower(), parts[2], parse_path(parts[3])
        matched = [ref for ref in refs if ref.kind.lower() == kind and name in (ref.name, "*")]
        if not matched:
            hint = did_you_mean(f"{parts[1]}/{name}", (f"{ref.kind}/{ref.name}" for ref in refs))
            session.warn(f"the ignored path {rule} names no object of the release{hint}")
        for ref in matched:
            paths.setdefault(ref, []).append(path)
    return paths
