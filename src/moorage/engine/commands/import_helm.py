"""`import helm`: take a Helm release over in place, with its history."""

from collections.abc import Container, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

from moorage.engine.commands.records import Records
from moorage.engine.commands.request import Request
from moorage.engine.context import Context
from moorage.engine.observe.history import list_helm_records
from moorage.engine.options import MAX_REVISIONS
from moorage.engine.plan.desired import Inputs
from moorage.engine.plan.model import HelmImport
from moorage.engine.results import Result
from moorage.errors import InputError, NoSuchReleaseError, first_few
from moorage.kube.retry import unless_forbidden
from moorage.manifest.chart import is_watched
from moorage.manifest.definition import Json
from moorage.manifest.manifest import Manifest
from moorage.messages import Message
from moorage.release.helm import BY_HELM, values_secret
from moorage.release.record import Content, Record, Settings, digest_of
from moorage.release.revision import Revision
from moorage.sources.render.helm.release import HelmRelease, decode_release
from moorage.sources.yaml.writer import to_yaml

_NOT_DEPLOYED = {
    "failed": "mend it with `helm upgrade`, or go back with `helm rollback`",
    "uninstalled": "there is nothing to take over",
    "uninstalling": "there is nothing to take over",
}
_FORGOTTEN = "this removes Helm's record, so that Helm no longer knows the release"
_KNOWN = "Helm still knows the release, and `helm uninstall` would delete its objects; --forget removes its record"
_PENDING = "wait for that run of Helm to end; if it was cut short, use `helm rollback`"


# An import writes only labels, so it waits for nothing. It keeps all the history that Helm has.
_OPTIONS = {"adopt": True, "wait": False, "stable_for": 0, "on_failure": "continue", "keep_revisions": MAX_REVISIONS}


def import_request(*, forget: bool) -> Request:
    return Request("import", "import", partial(_from_helm, forget=forget), fixed=_OPTIONS)


def without_absent(records: Records, found: Container[str]) -> tuple[Records, list[Result]]:
    """Set aside the chosen releases that Helm does not have, each with a result that says so."""
    absent = {name: each for name, each in records.chosen.items() if name not in found}
    results = []
    for context, _ in absent.values():
        text = f"skipped, since Helm has no release {context.release.name} in namespace {context.release.namespace}"
        results.append(context.result("import", (), notes=(Message(text, "left-alone"),)))
    chosen = {name: each for name, each in records.chosen.items() if name in found}
    return records._replace(chosen=chosen, idle=records.idle | absent), results


async def _from_helm(context: Context, record: Record, *, forget: bool) -> Inputs:
    stored = await list_helm_records(context, *context.release[1:])
    *earlier, latest = _deployed(context, stored)
    helm = HelmImport(
        number=0 if _has_taken_over(record, latest.version) else latest.version,
        earlier=tuple(_history(context, earlier)),
        to_forget=tuple(each | {"data": {}} for each in stored if forget),
        values=to_yaml([latest.config]) if forget and latest.config else "",
    )
    notes = _about_values(context, latest, forget), _FORGOTTEN if forget else _KNOWN
    return Inputs(latest.objects(), notes=notes, helm=helm)


def _deployed(context: Context, stored: Sequence[Json]) -> list[HelmRelease]:
    _, namespace, name = context.release
    if not (revisions := [decode_release(each) for each in stored[-MAX_REVISIONS:]]):
        raise NoSuchReleaseError(f"Helm has no release {name} in namespace {namespace}; `helm list -A` shows them")
    if (status := revisions[-1].info.status) != "deployed":
        way_out = _NOT_DEPLOYED.get(status, _PENDING)
        raise InputError(f"revision {revisions[-1].version} of Helm's release {name} is {status}: {way_out}")
    return revisions


def _has_taken_over(record: Record, number: int) -> bool:
    """Otherwise the record holds at most an import that was cut short, or that Helm has since moved on from."""
    if any(revision.by != BY_HELM and revision.operation != "import" for revision in record.revisions):
        return True
    return bool(record.latest and (record.latest.number, record.latest.result) == (number, "deployed"))


def _history(context: Context, releases: Sequence[HelmRelease]) -> Iterator[tuple[Revision, Content]]:
    for release in releases:
        try:
            manifest = release.objects()
        except InputError as error:
            text = f"revision {release.version} is left out of the history: {error}"
            context.events.warn(Message(text, "unreadable-revision", revision=release.version))
            continue
        content = Content([each.body for each in manifest.definitions], Settings(), manifest.charts)
        context.redactor.learn(content.objects)
        status, description = release.info.status, release.info.description
        has_failed = status == "failed" or " failed: " in description  # a failed rollback supersedes a failure
        operation = "install" if release.version == 1 else "upgrade"
        revision = Revision(
            release=context.release.name,
            namespace=context.release.namespace,
            number=release.version,
            operation=description.lower() if description.startswith("Rollback to ") else operation,
            result="failed" if has_failed else "deployed" if status in ("superseded", "deployed") else "interrupted",
            by=BY_HELM,
            at=f"{datetime.fromisoformat(release.info.last_deployed).astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
            objects=len(manifest),
            changes={},
            changed=(),
            digest=digest_of(content),
            source=str(manifest.charts[0]),
        )
        yield revision, content


def _about_values(context: Context, latest: HelmRelease, forget: bool) -> str:
    if not latest.config:
        return "Helm was given no values, so the next apply needs only the chart"
    command = _values_command(context, is_forgotten=forget)
    return f"the next apply needs the release's values; if you don't have them in a file, run: {command}"


async def refuse_lost_values(context: Context, imported: Manifest, rendered: Manifest) -> None:
    """`helm upgrade` reuses values, so whoever comes from Helm may not know that the release has any."""
    given = [path for chart in rendered.charts for path in chart.given]
    helms = (path for chart in imported.charts for path in chart.given)
    lost = [path for path in helms if not any(path[: len(other)] == other[: len(path)] for other in given)]
    if lost and rendered != imported and all(map(is_watched, rendered.charts)):
        stored = await unless_forbidden(list_helm_records(context, *context.release[1:]), None)
        command = _values_command(context, is_forgotten=not stored)
        raise InputError(
            f"Helm's release was given {first_few(['.'.join(path) for path in lost])}, and this run is not; "
            f"add --values values.yaml after running: {command}\nTo drop one of those values, set it to null."
        )


def _values_command(context: Context, *, is_forgotten: bool) -> str:
    _, namespace, name = context.release
    if not is_forgotten:
        return f"helm get values {name} -n {namespace} -o yaml > values.yaml"
    secret = f"kubectl get secret {values_secret(name)} -n {namespace}"
    return f"{secret} -o jsonpath={{.data.values}} | base64 -d > values.yaml"
