"""The one check that a command may write to a release: nobody else deploys it, or the user says to adopt it."""

from pathlib import PurePosixPath

from msgspec.structs import replace

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.records import Recorded, Records
from moorage.engine.commands.request import Request
from moorage.engine.observe.installs import Installs
from moorage.engine.observe.project import label_prefix
from moorage.errors import InputError, first_few
from moorage.messages import Message
from moorage.release.deployer import Deployer
from moorage.release.record import Record

MOST_REFUSALS = 10


class ReleaseTakenError(InputError):
    """Another project, environment or Install deploys the release."""


async def check_deployers(destination: Destination, request: Request, records: Records) -> dict[str, Deployer | None]:
    """Refuse the chosen releases that are another's. For the rest, give the deployer that each record is to name."""
    if request.verb == "status":
        return {name: each.record.deployer for name, each in records.chosen.items()}
    installs = Installs(request.operator.client if request.operator else destination.context.client)
    deployers, refusals = {}, []
    for name, release in records.chosen.items():
        try:
            async with release.context.in_time():
                deployers[name] = await _check(destination, request, release, installs)
        except ReleaseTakenError as error:
            refusals.append(str(error))
    if refusals:
        raise ReleaseTakenError(first_few(refusals, MOST_REFUSALS, "\n"))
    return deployers


async def next_deployer(
    installs: Installs, namespace: str, name: str, record: Record, ours: Deployer, *, adopt: bool = False
) -> Deployer | None:
    """The deployer that the record is to name once `ours` has written to the release, if it may.

    A release that is deployed by hand, or by an Install that has gone or has let it go, is there for the taking.
    """
    if not record.version:
        return ours
    held = await installs.deployer_of(namespace, name, record)
    if held and held.install == ours.install != "":
        return replace(ours, project=ours.project or held.project, tentative=held.tentative)
    if held and held.install:
        keeper = await installs.keeper(held.install, namespace, name)
        if not keeper or (adopt and not ours.install):
            return replace(ours, taken_from=held.install if keeper else "", tentative=not ours.is_by_hand)
        if keeper.is_suspended and not ours.install and (ours.is_by_hand or not held.path or _is_same(held, ours)):
            return record.deployer
        raise ReleaseTakenError(_kept_by_install(f"{namespace}/{name}", held, ours, keeper.is_suspended))
    if ours.is_by_hand:
        return record.deployer
    if not (holder := _holder(held, record, ours)):
        return _continued(held, record, ours)
    if adopt:
        return replace(ours, tentative=True)
    way = "set spec.adopt" if ours.install else "use --adopt"
    raise ReleaseTakenError(
        f"release {namespace}/{name} is deployed by {holder}, not by {ours}; "
        f"give it another name or namespace, or {way} to take it over{_naming_advice(held, ours)}"
    )


async def _check(destination: Destination, request: Request, release: Recorded, installs: Installs) -> Deployer | None:
    (context, record), project, ours = release, destination.project, destination.deployer
    _, namespace, name = context.release
    if name not in destination.releases and destination.options.get("namespace") and not project.env:
        ours = Deployer()  # the file has nothing to say of it
    try:
        deployer = await next_deployer(installs, namespace, name, record, ours, adopt=destination.adopts)
    except ReleaseTakenError as error:
        held = await installs.deployer_of(namespace, name, record)
        has_no_environment = bool(project.environments and not project.env)
        if request.operator or not (request.is_preview and (has_no_environment or (held and held.install))):
            raise
        # A plan against what the operator runs is how its commits are reviewed.
        context.events.warn(Message(str(error), "release-taken"))
        return record.deployer
    is_named = project.standalone or project.selected
    if request.is_delete and deployer and deployer.tentative and record.latest and not (is_named or destination.adopts):
        raise ReleaseTakenError(
            f"release {namespace}/{name} was there before {ours}, which has not deployed it; to delete it, name it"
        )
    return deployer


def _is_same(held: Deployer, ours: Deployer) -> bool:
    return held.env == ours.env and held.is_same_project(ours)


def _holder(held: Deployer | None, record: Record, ours: Deployer) -> str:
    """Who else has a claim to the release, if anyone has."""
    if not held:  # an old record has only a label, made from the name of a project's file and its environment
        is_anothers = record.project and not record.project.startswith(label_prefix(ours))
        return "another project or environment" if is_anothers else ""
    if held.path and not _is_same(held, ours):
        return str(held)
    return "whoever took it with --adopt" if held.taken_from == ours.install != "" else ""


def _continued(held: Deployer | None, record: Record, ours: Deployer) -> Deployer:
    """The deployer for a release that nobody else has a claim to."""
    if not (held and held.path):
        return replace(ours, tentative=not record.project)
    # Two checkouts of one project may differ in their remotes, and must not rewrite the record in turns.
    knows_more = ours.install or (ours.project and not held.project) or (ours.repositories and not held.repositories)
    return replace(ours, taken_from=held.taken_from, tentative=held.tentative) if knows_more else held


def _naming_advice(held: Deployer | None, ours: Deployer) -> str:
    if held and held.repositories and held.env == ours.env and not (ours.repositories or ours.project or ours.install):
        name = PurePosixPath(ours.path).name
        return f". If this is that project outside its git checkout, give it a name with the key project in {name}"
    return ""


def _kept_by_install(release: str, held: Deployer, ours: Deployer, is_suspended: bool) -> str:
    if ours.install:
        return f"release {release} belongs to {held}; use another name"
    if is_suspended:
        return (
            f"{held} deploys release {release} from {replace(held, install='')}, and this is {ours}; "
            "run the command in a clone of that project, or use --adopt to take the release"
        )
    namespace, _, name = held.install.partition("/")
    return (
        f"{held} keeps release {release} at its source, and would undo this command; change the source, "
        f"first run `moorage operator suspend {name} -n {namespace}`, or use --adopt to take the release from it"
    )
