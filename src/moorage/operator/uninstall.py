"""What the deletion of an Install does. It needs the status and the releases' records, and not the source."""

from collections.abc import Callable, Collection, Mapping, Sequence

from moorage.engine.observe.installs import Installs
from moorage.engine.results import Action, Result
from moorage.errors import ClusterError, MoorageError, first_few
from moorage.operator import runs
from moorage.operator.context import Context
from moorage.operator.install import FINALIZER, Install, Key, ReleaseStatus
from moorage.operator.progress import Progress
from moorage.operator.reasons import Reason
from moorage.operator.state import InstallState
from moorage.operator.status import Condition, Objects, Report, combined, failure_of
from moorage.release.store import Store
from moorage.sources.project.model import ProjectRelease


async def uninstall(
    context: Context, state: InstallState, install: Install, on_progress: Callable[[], None]
) -> Report | None:
    """Removes the releases and then the finalizer, or else reports why the Install has to stay."""
    held = {key: each for key, each in state.releases.items() if not each.unclaimed}
    if context.settings.observe:
        return Report(Condition("Pending", Reason.WOULD_UNINSTALL, f"would uninstall {_named(held)}"))
    if FINALIZER not in install.finalizers:
        return None
    try:
        ours, events = await _releases_to_remove(context, install, held)
        if ours:
            events += removal_events(await _remove(context, install, ours, on_progress))
    except MoorageError as error:
        # The account, the record and the rights go with their namespace, so waiting would only keep it from going.
        if not all([await context.is_namespace_gone(namespace) for namespace in {key.namespace for key in held}]):
            way_out = f"to leave the objects behind, remove the finalizer {FINALIZER}"
            message = f"cannot uninstall {_named(held)} yet ({way_out}): {error}"
            return Report(Condition("Rejected", Reason.UNINSTALL_FAILED, message), status=state.status)
        events = [_abandoned(next(iter(held)), error)]
    for condition in events or [Condition("Accepted", Reason.UNINSTALLED, "there is no release to remove")]:
        await context.recorder.record_event(install, condition)
    await context.recorder.set_finalizer(install, present=False)
    return None


async def _releases_to_remove(
    context: Context, install: Install, held: Mapping[Key, ReleaseStatus]
) -> tuple[dict[Key, ReleaseStatus], list[Condition]]:
    """The releases to remove, and why each of the others stays."""
    ours, staying, installs = {}, [], Installs(context.client)
    async with context.as_tenant(install) as tenant:
        for key, entry in held.items():
            try:
                record = await Store(tenant, key.name, key.namespace).read()
            except MoorageError as error:
                if not await context.is_namespace_gone(key.namespace):
                    raise
                staying.append(_abandoned(key, error))
                continue
            deployer = await installs.deployer_of(*key, record)
            has_deployed = deployer and deployer.install == str(install.key) and not deployer.tentative
            if entry.left or (record.version and not has_deployed):
                why = "it has left the source" if entry.left else "this Install did not deploy it"
                if record.latest:
                    staying.append(Condition("Warning", Reason.ABANDONED, f"release {key} stays, as {why}"))
            elif record.version or not await context.is_namespace_gone(
                key.namespace
            ):  # a killed run may have left its lock
                ours[key] = entry
    return ours, staying


async def _remove(
    context: Context, install: Install, ours: dict[Key, ReleaseStatus], on_progress: Callable[[], None]
) -> Sequence[Result]:
    """Deletes the releases, and raises unless all have gone."""

    async def show(parts: Mapping[Key, Objects]) -> None:
        if install.condition("Ready").reason != Reason.UNINSTALL_FAILED:
            named = {str(key): each for key, each in parts.items()}
            objects = combined(named) if len(parts) != 1 else next(iter(parts.values()))
            waiting = f"; waiting for {objects.unready}" if objects.unready else ""
            condition = Condition("Pending", Reason.UNINSTALLING, f"uninstalling {_named(ours)}{waiting}")
            await context.report(install, Report(condition, objects))

    await show({})
    names = {each.name for each in ours.values()}
    releases = [
        ProjectRelease(
            name=each.name,
            stored_name=key.name,
            namespace=key.namespace,
            needs=tuple(filter(names.__contains__, each.needs)),
        )
        for key, each in ours.items()
    ]
    progress = Progress(install, on_progress)
    results = await progress.follow(runs.delete(context, install, releases, progress), context.recorder, show)
    if failures := [f"release {each.release}: {failure_of(each)}" for each in results if not each.ok]:
        raise ClusterError(first_few(failures, 3, "; "))
    return results


def removal_events(results: Sequence[Result]) -> list[Condition]:
    """The Events for these deleted releases, with a warning for each of which something was kept."""
    if not results:
        return []
    kept = [Condition("Warning", Reason.KEPT, message) for each in results if (message := _kept(each))]
    return [*kept, Condition("Accepted", Reason.UNINSTALLED, f"removed {_named(list(map(Key.of, results)))}")]


def _kept(result: Result) -> str:
    kept = [f"{each.ref} stays, as {each.reason}" for each in result.objects if each.action is Action.KEEP]
    return first_few(kept, 3, "; ")


def _abandoned(key: Key, error: MoorageError) -> Condition:
    message = f"namespace {key.namespace} is being deleted or gone; objects outside it may be left: {error}"
    return Condition("Warning", Reason.ABANDONED, message)


def _named(held: Collection[Key]) -> str:
    noun = "releases" if len(held) > 1 else "release"
    return f"{noun} {first_few(list(map(str, held)))}" if held else "nothing"
