"""What the deletion of an Install does. It needs the status and the releases' records, and not the source."""

from collections import Counter
from collections.abc import Callable, Mapping

from moorage.engine.observe.installs import Installs
from moorage.engine.results import Action, Result
from moorage.errors import ClusterError, MoorageError, first_few
from moorage.operator import runs
from moorage.operator.context import Context
from moorage.operator.install import FINALIZER, Install, Key, ReleaseStatus
from moorage.operator.progress import Progress
from moorage.operator.state import InstallState
from moorage.operator.status import Condition, Objects, Report, combined, failure_of
from moorage.release.store import Store
from moorage.sources.project.model import ProjectRelease


async def uninstall(
    context: Context, state: InstallState, install: Install, on_progress: Callable[[], None]
) -> Report | None:
    """Removes the releases and then the finalizer, or else reports why the Install has to stay."""
    held = state.releases
    if context.settings.observe:
        return Report(Condition("Pending", "WouldUninstall", f"would uninstall {_named(held)}"))
    if FINALIZER not in install.finalizers:
        return None
    try:
        ours, events = await _releases_to_remove(context, install, held)
        if ours:
            events += await _remove(context, install, ours, on_progress)
            events.append(Condition("Accepted", "Uninstalled", f"removed {_named(ours)}"))
    except MoorageError as error:
        # The account, the record and the rights go with their namespace, so waiting would only keep it from going.
        if not all([await context.is_namespace_gone(namespace) for namespace in {key.namespace for key in held}]):
            way_out = f"to leave the objects behind, remove the finalizer {FINALIZER}"
            message = f"cannot uninstall {_named(held)} yet ({way_out}): {error}"
            return Report(Condition("Rejected", "UninstallFailed", message), status=state.status)
        events = [_abandoned(next(iter(held)), error)]
    for condition in events or [Condition("Accepted", "Uninstalled", "there is no release to remove")]:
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
                    staying.append(Condition("Warning", "Abandoned", f"release {key} stays, as {why}"))
            elif record.version or not await context.is_namespace_gone(
                key.namespace
            ):  # a killed run may have left its lock
                ours[key] = entry
    return ours, staying


async def _remove(
    context: Context, install: Install, ours: dict[Key, ReleaseStatus], on_progress: Callable[[], None]
) -> list[Condition]:
    """Deletes the releases, and returns a warning for each of which something was kept."""

    async def show(parts: Mapping[Key, Objects]) -> None:
        if install.condition("Ready").reason != "UninstallFailed":
            objects = combined(parts) if len(parts) != 1 else next(iter(parts.values()))
            waiting = f"; waiting for {objects.unready}" if objects.unready else ""
            condition = Condition("Pending", "Uninstalling", f"uninstalling {_named(ours)}{waiting}")
            await context.report(install, Report(condition, objects))

    await show({})
    # A repository may have releases of one name in several namespaces. A need of that name is then left to the graph.
    counts = Counter(key.name for key in ours)
    releases = [
        ProjectRelease(
            name=key.name if counts[key.name] == 1 else str(key),
            stored_name=key.name,
            namespace=key.namespace,
            needs=tuple(need for need in each.needs if counts[need] == 1 and need != key.name),
        )
        for key, each in ours.items()
    ]
    progress = Progress(install, on_progress)
    results = await progress.follow(runs.delete(context, install, releases, progress), context.recorder, show)
    if failures := [f"release {each.release}: {failure_of(each)}" for each in results if not each.ok]:
        raise ClusterError(first_few(failures, 3, "; "))
    return [Condition("Warning", "Kept", message) for each in results if (message := _kept(each))]


def _kept(result: Result) -> str:
    kept = [f"{each.ref} stays, as {each.reason}" for each in result.objects if each.action is Action.KEEP]
    return first_few(kept, 3, "; ")


def _abandoned(key: Key, error: MoorageError) -> Condition:
    message = f"namespace {key.namespace} is being deleted or gone; objects outside it may be left: {error}"
    return Condition("Warning", "Abandoned", message)


def _named(held: Mapping[Key, ReleaseStatus]) -> str:
    noun = "releases" if len(held) > 1 else "release"
    return f"{noun} {first_few(list(map(str, held)))}" if held else "nothing"
