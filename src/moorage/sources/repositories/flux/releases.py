"""The release that a Kustomization or a HelmRelease stands for."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from moorage.errors import InputError
from moorage.health.rules import HealthRule
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref, blaming
from moorage.manifest.durations import parse_duration
from moorage.manifest.patches import is_target
from moorage.manifest.paths import pointer_path, show_path
from moorage.manifest.scope import is_namespaced_offline
from moorage.sources.project.sources import Built, Sources, Told
from moorage.sources.repositories.fields import parsed
from moorage.sources.repositories.flux import specs
from moorage.sources.repositories.flux.build import build
from moorage.sources.repositories.flux.charts import chart_of
from moorage.sources.repositories.flux.decryption import decrypt_object, is_encrypted
from moorage.sources.repositories.flux.inputs import feature_gate
from moorage.sources.repositories.flux.post_build import substituted
from moorage.sources.repositories.flux.sources import SourceReader
from moorage.sources.repositories.flux.steps import PostRendering, labelled, owner_labels
from moorage.sources.repositories.flux.values import values_of
from moorage.sources.repositories.translator import Translation

_LONGEST_NAME = 53  # of a Helm release


def kustomization_release(owner: Ref, spec: specs.Kustomization, sources: SourceReader) -> Translation:
    reading, source = sources.reading, sources.artifact(spec.source_ref.seen_from(owner))
    reading.needs = _needs(owner, spec)
    objects = build(spec, source, reading)
    if spec.decryption:
        objects = [decrypt_object(each, reading) for each in objects]
    elif encrypted := next(
        (each for each in objects if each.ref.group_kind == kinds.SECRET and is_encrypted(each)), None
    ):
        raise InputError(f"{encrypted!r} is encrypted by SOPS, so it needs spec.decryption")
    if spec.post_build:
        objects = substituted(objects, spec.post_build, owner, reading)
    objects = [labelled(each, owner_labels(owner), spec.common_metadata) for each in objects]
    reading.warnings += [f"{each!r} has no namespace, so Flux cannot apply it" for each in _without_namespace(objects)]
    built = Built(source.tree.name(source.path(spec.path)), objects, has_namespaces=True)
    found = _translation(owner, spec, reading.sources([built], commit=source.commit), owner.namespace, spec.ignore)
    options = {"prune": spec.prune, **found.options}
    if spec.force:
        options["allow_replace"] = True
    if spec.deletion_policy == "Orphan":
        options["keep_on_delete"] = True
    return found._replace(options=options)


def helm_release(owner: Ref, spec: specs.HelmRelease, sources: SourceReader) -> Translation:
    reading, install, upgrade = sources.reading, spec.install, spec.upgrade
    reading.needs = _needs(owner, spec)
    if upgrade.preserve_values:
        raise InputError("moorage does not implement spec.upgrade.preserveValues, whose values only the cluster knows")
    values, chart, name = values_of(spec, owner, reading), chart_of(spec, owner, sources), _release_name(owner, spec)
    skips_crds = (install.crds == "Skip" or (install.skip_crds and not install.crds)) and upgrade.crds in ("", "Skip")
    source = replace(chart.source, values=[values], skip_crds=skips_crds, told=Told(name))
    strategy = spec.post_render_strategy
    if not strategy and feature_gate("UseHelm3Defaults", "helm-controller", reading):
        strategy = "nohooks"
    step = PostRendering(
        owner,
        source.tree.name(Path(source.chart)) if source.tree else str(source.chart),
        [each.kustomize for each in spec.post_renderers if each.kustomize],
        spec.common_metadata,
        has_hooks=not (install.disable_hooks and upgrade.disable_hooks),
        changes_hooks=strategy != "nohooks",
    )
    namespace, own = spec.target_namespace or owner.namespace, reading.sources([source], [step], chart.commit)
    found = _translation(owner, spec, own, namespace, spec.drift_detection.ignore)
    options = dict(found.options)
    if install.create_namespace and spec.target_namespace:
        options["create_namespace"] = True
    if install.disable_wait and upgrade.disable_wait:
        options["wait"] = False
    return found._replace(options=options, release_name=name)


def _needs(owner: Ref, spec: specs.Reconciled) -> list[Ref]:
    return [owner._replace(namespace=each.namespace or owner.namespace, name=each.name) for each in spec.depends_on]


def _translation(
    owner: Ref, spec: specs.Reconciled, sources: Sources, namespace: str, ignore: Sequence[specs.Ignore]
) -> Translation:
    options: dict[str, Any] = {}
    with blaming("spec.timeout"):
        if spec.timeout and (seconds := parse_duration(spec.timeout)):
            options["timeout"] = seconds
    if rules := [each for each in spec.health_check_exprs if each.get("kind")]:
        options["health_rules"] = parsed(rules, tuple[HealthRule, ...], "spec.healthCheckExprs")
    other = spec.kube_config.secret_ref or spec.kube_config.config_map_ref
    return Translation(
        sources,
        namespace,
        needs=_needs(owner, spec),
        options=options,
        destination=other.name if other else "",
        suspended=spec.suspend,
        ignored_in=partial(_ignored_paths, ignore),
    )


def _ignored_paths(rules: Sequence[specs.Ignore], objects: Sequence[Definition]) -> list[str]:
    return [
        f"{each.ref.kind}/{each.ref.name}:{show_path(path)}"
        for rule in rules
        for each in objects
        if each.ref.name and is_target(msgspec.to_builtins(rule.target) or {}, each)
        for path in (pointer_path(pointer, each.body) for pointer in rule.paths)
        if path
    ]


def _release_name(owner: Ref, spec: specs.HelmRelease) -> str:
    name = spec.release_name or "-".join(filter(None, [spec.target_namespace, owner.name]))
    return name if len(name) <= _LONGEST_NAME else f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def _without_namespace(objects: Sequence[Definition]) -> list[Definition]:
    """A custom kind may be cluster-scoped, so only built-in kinds are judged."""
    is_namespaced = is_namespaced_offline(())
    bare = (each for each in objects if not each.ref.namespace and each.ref.group in kinds.BUILT_IN_GROUPS)
    return [each for each in bare if is_namespaced(each.ref.group_kind)]
