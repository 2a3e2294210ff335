"""What the deletion of an Install does. It needs the release's record, and not the source."""

from collections.abc import Callable

from moorage import aio
from moorage.engine.ssa.ownership import is_terminating
from moorage.errors import ClusterError, MoorageError, NoSuchReleaseError
from moorage.kube.resources import NAMESPACES
from moorage.operator import preconditions
from moorage.operator.context import Context
from moorage.operator.install import FINALIZER, Install
from moorage.operator.progress import Progress
from moorage.operator.status import Condition, Objects, Report, failure_of
from moorage.release.store import Store


async def uninstall(context: Context, install: Install, on_progress: Callable[[], None]) -> Report | None:
    """Remove the release and then the finalizer, or else report why the Install has to stay."""
    if context.settings.observe:
        return Report(Condition("Pending", "WouldUninstall", f"would uninstall {_release(install)}"))
    if FINALIZER not in install.finalizers:
        return None
    try:
        condition = await _remove(context, install, on_progress)
    except MoorageError as error:
        home = await context.client.get(NAMESPACES, "", install.target, metadata_only=True)
        if home and not is_terminating(home):
            way_out = f"to leave its objects behind, remove the finalizer {FINALIZER}"
            message = f"cannot uninstall {_release(install)} yet ({way_out}): {error}"
            return Report(Condition("Rejected", "UninstallFailed", message))
        # The record and the account's rights go with the namespace, so waiting would only keep it from going.
        message = f"namespace {install.target} is being deleted or gone; objects outside it may be left: {error}"
        condition = Condition("Warning", "Abandoned", message)
    await context.recorder.record_event(install, condition)
    await context.recorder.set_finalizer(install, present=False)
    return None


async def _remove(context: Context, install: Install, on_progress: Callable[[], None]) -> Condition:
    async with context.as_tenant(install) as tenant:
        record = await Store(tenant, install.key.name, install.target).read()
    is_ours = install.key.namespace in preconditions.authors(record)
    if record.latest and (not is_ours or await preconditions.other_owner(context.client, install, record)):
        return Condition("Warning", "Abandoned", f"{_release(install)} stays, as it was deployed by {record.latest.by}")

    async def show(objects: Objects) -> None:
        if install.condition("Ready").get("reason") != "UninstallFailed":
            waiting = f"; waiting for {objects.unready}" if objects.unready else ""
            condition = Condition("Pending", "Uninstalling", f"uninstalling {_release(install)}{waiting}")
            await context.recorder.write_status(install, Report(condition, objects))

    await show(Objects())
    progress = Progress(install, on_progress)
    try:
        result = await progress.follow(aio.delete(install.key.name, **context.options(install, progress)), show)
    except NoSuchReleaseError:
        return Condition("Accepted", "Uninstalled", f"there is no {_release(install)} to remove")
    if not result.ok:
        raise ClusterError(failure_of(result))
    return Condition("Accepted", "Uninstalled", f"removed {_release(install)}")


def _release(install: Install) -> str:
    return f"release {install.target}/{install.key.name}"
