"""`values`: what each chart of a release gets, where each value was set, and which values must stay hidden."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from moorage.engine.commands.offline import OfflineProject
from moorage.engine.commands.values_from import read_live
from moorage.engine.results import ChartValues, ReleaseValues, Value
from moorage.errors import InputError, MoorageError
from moorage.kube.client import connect
from moorage.kube.cluster import Cluster
from moorage.manifest import kinds
from moorage.manifest.definition import Ref
from moorage.manifest.derived import is_within
from moorage.manifest.secrets import MASK, values_of
from moorage.manifest.versions import Assumed
from moorage.messages import Message, as_message
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.resolve import resolve
from moorage.sources.fetch.snapshot import HelmChart, Kustomization, Snapshot
from moorage.sources.files import Tree
from moorage.sources.helmfile.secrets import SecretFinder
from moorage.sources.project.model import Project, ProjectRelease
from moorage.sources.project.sources import OriginOf, Setter
from moorage.sources.project.values_from import Found
from moorage.sources.render.facts import Facts
from moorage.sources.render.kustomize_charts import as_helm_charts
from moorage.sources.render.traced import render_untraced
from moorage.sources.render.values import Explained, explained
from moorage.sources.render.values_from import at_hand, wanted_by, with_values_from
from moorage.sources.yaml.spans import origin_in


async def release_values(project: Project, cluster: Cluster | None, namespace: str | None) -> ReleaseValues:
    """Explains the values of the one selected release. The cluster is asked only for `valuesFrom`."""
    project, fetcher = project.without_keys(), Fetcher(Policy(needs_keys=False))
    context = next(project.contexts_to_visit())
    match project.chosen(context):
        case [release] if release.error:
            raise InputError(f"cannot read {release.name}: {release.error}")
        case [release]:
            pass
        case _:
            raise InputError(f"values is about one release, so name one of those in {project.path}")
    try:
        snapshot = await asyncio.to_thread(resolve, release.sources, fetcher)
        namespace, causes = release.namespace or namespace, dict[Ref, str]()
        if snapshot.unread:
            place = replace(cluster or Cluster(), context=context) if context else cluster or Cluster()
            namespace, live, causes = await _live(snapshot, place, namespace)
            found = live | await asyncio.to_thread(_defined, project, context, release, snapshot, namespace, fetcher)
            snapshot = await asyncio.to_thread(with_values_from, snapshot, namespace, found, fetcher)
        charts = await asyncio.to_thread(
            _charts, release, snapshot, Facts(release.release_name, namespace or "default")
        )
    finally:
        fetcher.stop()
    unread = wanted_by(snapshot, namespace or "default")
    warnings = list(map(as_message, snapshot.warnings))
    warnings += dict.fromkeys(Message(why, "values-unread") for ref, why in causes.items() if ref in unread)
    for name, encrypted in snapshot.encrypted.items():
        warnings.append(Message(f"{name} is not decrypted, since {encrypted.cause}", "values-unread", object=name))
    return ReleaseValues(release.name, charts, tuple(warnings))


async def _live(
    snapshot: Snapshot, cluster: Cluster, namespace: str | None
) -> tuple[str, dict[Ref, Found], dict[Ref, str]]:
    """Returns the release's namespace, what the cluster has of its `valuesFrom`, and why the rest was not read."""
    found, causes = {}, {}
    try:
        async with connect(cluster) as client:
            namespace = namespace or client.namespace
            for entry in snapshot.unread:
                live = await read_live(client, ref := entry.ref(namespace))
                if live.body or all(each.optional for each in snapshot.unread if each.ref(namespace) == ref):
                    found[ref] = live
                else:
                    causes[ref] = f"{ref} does not exist"
    except MoorageError as error:
        causes = dict.fromkeys(wanted_by(snapshot, namespace or "default"), str(error))
    return namespace or "default", found, causes


def _defined(
    project: Project, context: str, release: ProjectRelease, snapshot: Snapshot, namespace: str, fetcher: Fetcher
) -> dict[Ref, Found]:
    """Returns the Secrets and ConfigMaps that the next apply would leave, as far as the project defines them."""
    found = at_hand(snapshot, release.given, namespace, fetcher)
    if project.standalone or wanted_by(snapshot, namespace) <= found.keys():
        return found
    siblings = OfflineProject(
        project, context, {"namespace": namespace}, Assumed.of(None, ()), fetcher, is_lenient=True
    )
    return siblings.defined | found


def _charts(release: ProjectRelease, snapshot: Snapshot, facts: Facts) -> tuple[ChartValues, ...]:
    charts = list(_helm_charts(snapshot))
    hiding = _Hiding(snapshot, facts) if charts else None

    def shown(each: Explained) -> Value:
        is_hidden = bool(hiding and hiding.is_secret(each))
        origin = _origin(each.setter, release)
        return Value(each.field, MASK if is_hidden else each.value, origin, each.is_default, is_hidden, each.is_removed)

    return tuple(
        ChartValues(part.name, tuple(map(shown, explained(part, origins, snapshot, facts)))) for part, origins in charts
    )


def _helm_charts(snapshot: Snapshot) -> Iterator[tuple[HelmChart, tuple[OriginOf, ...]]]:
    for part in dict.fromkeys(snapshot.parts):
        if isinstance(part, HelmChart):
            yield part, snapshot.origins[part]
        elif isinstance(part, Kustomization) and part.charts:
            yield from as_helm_charts(part)


def _origin(setter: Setter, release: ProjectRelease) -> str:
    """A value that a HelmRelease or an Application holds itself gets its line in that object's file, if it has one."""
    if not (setter.within and release.definition):
        return setter.place
    (name, line), tree = release.definition.origin, Tree.of(release.sources.root)
    with suppress(InputError):
        if line:
            return origin_in(tree.text(tree.path(Path(name))), name, line, setter.within)
    return f"{setter.place} in {release.definition.origin}"


class _Hiding:
    """Knows what was encrypted or came from a Secret, what goes into one, and what looks like a credential."""

    def __init__(self, snapshot: Snapshot, facts: Facts) -> None:
        self._decrypted, self._finder = snapshot.decrypted, SecretFinder({})
        self._in_secrets: list[str] = []
        with suppress(InputError):  # the values of a chart that fails are wanted most
            secrets = (d for d in render_untraced(snapshot, facts).definitions if d.ref.group_kind == kinds.SECRET)
            self._in_secrets = [data.decode(errors="replace") for each in secrets for data in values_of(each.body)]

    def is_secret(self, each: Explained) -> bool:
        if each.value in (None, "", [], {}):
            return False
        if each.setter.is_secret or isinstance(each.value, bool):
            return each.setter.is_secret
        text = str(each.value)
        if any(is_within(secret, text) for secret in self._decrypted):
            return True
        if not each.is_default and any(is_within(text, content) for content in self._in_secrets):
            return True
        return self._finder.is_secret(each.value, tuple(step for step in each.field if isinstance(step, str)))
