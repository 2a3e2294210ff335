"""What the deletion of an Install does. It needs the status and the releases' records, and not the source."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from moorage import aio
from moorage.engine.commands.installs import authors
from moorage.engine.results import Result
from moorage.errors import ClusterError, MoorageError, NoSuchReleaseError, first_few
from moorage.manifest.definition import dig
from moorage.operator.context import Context
from moorage.operator.install import FINALIZER, Held, Install, Key
from moorage.operator.preconditions import Owners
from moorage.operator.progress import Progress
from moorage.operator.status import Condition, Objects, Report, combined, failure_of
from moorage.release.store import Store
from moorage.sources.fetch.locate import PROJECT_FILE
from moorage.sources.project.model import ProjectRelease
from moorage.sources.project.read import project_of
from moorage.sources.project.sources import Sources


async def uninstall(context: Context, install: Install, last: Report, on_progress: Callable[[], None]) -> Report | None:
    """Remove the releases and then the finalizer, or else report why the Install has to stay."""
    held = install.releases(last.fields.get("releases"))
    if context.settings.observe:
        return Report(Condition("Pending", "WouldUninstall", f"would uninstall {_named(held)}"))
    if FINALIZER not in install.finalizers:
        return None
    try:
        ours, endings = await _sorted_out(context, install, held)
        if ours:
            await _remove(context, install, ours, on_progress)
            endings.append(Condition("Accepted", "Uninstalled", f"removed {_named(ours)}"))
    except MoorageError as error:
        # The account, the record and the rights go with their namespace, so waiting would only keep it from going.
        if not all([await context.is_gone(namespace) for namespace in {key.namespace for key in held}]):
            way_out = f"to leave the objects behind, remove the finalizer {FINALIZER}"
            message = f"cannot uninstall {_named(held)} yet ({way_out}): {error}"
            return Report(Condition("Rejected", "UninstallFailed", message), fields=last.fields)
        endings = [_abandoned(next(iter(held)), error)]
    for condition in endings or [Condition("Accepted", "Uninstalled", "there is no release to remove")]:
        await context.recorder.record_event(install, condition)
    await context.recorder.set_finalizer(install, present=False)
    return None


async def _sorted_out(
    context: Context, install: Install, held: Mapping[Key, Held]
) -> tuple[dict[Key, Held], list[Condition]]:
    """The releases to remove, and why each of the others stays."""
    ours, staying, owners = {}, [], Owners(context.client, install, held)
    async with context.as_tenant(install) as tenant:
        for key, entry in held.items():
            try:
                record = await Store(tenant, key.name, key.namespace).read()
            except MoorageError as error:
                if not await context.is_gone(key.namespace):
                    raise
                staying.append(_abandoned(key, error))
                continue
            if record.latest and (install.key.namespace not in authors(record) or await owners.other(key, record)):
                message = f"release {key} stays, as it was deployed by {record.latest.by}"
                staying.append(Condition("Warning", "Abandoned", message))
            elif record.version or not await context.is_gone(key.namespace):  # a killed run may have left its lock
                ours[key] = entry
    return ours, staying


async def _remove(context: Context, install: Install, ours: dict[Key, Held], on_progress: Callable[[], None]) -> None:
    async def show(parts: Mapping[Key, Objects]) -> None:
        if install.condition("Ready").get("reason") != "UninstallFailed":
            objects = combined(parts) if len(parts) != 1 else next(iter(parts.values()))
            waiting = f"; waiting for {objects.unready}" if objects.unready else ""
            condition = Condition("Pending", "Uninstalling", f"uninstalling {_named(ours)}{waiting}")
            await context.report(install, Report(condition, objects))

    await show({})
    waiting = dict(ours)
    while waiting:  # a release that moved to another namespace has left a namesake, which one project cannot hold
        turn = {key.name: waiting[key] for key in sorted(waiting, key=lambda key: not waiting[key].left)}
        progress = Progress(install, on_progress)
        results = await progress.follow(_delete(context, install, turn, progress), context.recorder, show)
        if failures := [f"release {each.release}: {failure_of(each)}" for each in results if not each.ok]:
            raise ClusterError(first_few(failures, 3, "; "))
        waiting = {key: each for key, each in waiting.items() if each is not turn[key.name]}


async def _delete(context: Context, install: Install, held: Mapping[str, Held], progress: Progress) -> Sequence[Result]:
    options = context.options(install, progress)
    if [Key(each.namespace, each.name) for each in held.values()] == [install.own_release]:
        with suppress(NoSuchReleaseError):
            return [await aio.delete(install.key.name, **options)]
        return []
    releases = (
        ProjectRelease(
            name=name, namespace=each.namespace, sources=Sources(()), needs=tuple(filter(held.get, each.needs))
        )
        for name, each in held.items()
    )
    path, env = (dig(install.body, "spec", "project", field) or "" for field in ("path", "env"))
    return (await aio.delete_project(project_of(releases, Path(path or PROJECT_FILE), env), **options)).releases


def _abandoned(key: Key, error: MoorageError) -> Condition:
    message = f"namespace {key.namespace} is being deleted or gone; objects outside it may be left: {error}"
    return Condition("Warning", "Abandoned", message)


def _named(held: Mapping[Key, Held]) -> str:
    return f"release{'s' * (len(held) > 1)} {first_few(list(map(str, held)))}" if held else "nothing"
