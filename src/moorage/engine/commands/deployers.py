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
    """Refuse the chosen releases that someone else deploys, or return the deployer that each record is to name."""
    if request.verb == "status":
        return {name: each.record.deployer for name, each in records.chosen.items()}
    installs = _installs(destination, request)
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


async def is_own(destination: Destination, request: Request, release: Recorded) -> bool:
    """Whether the project has deployed the release in this environment, and nobody else has a claim to it.

    An Install must have deployed it itself. The same project may also be run by hand, from any branch or with any -n.
    """
    (context, record), ours, installs = release, destination.deployer, _installs(destination, request)
    try:
        async with context.in_time():
            held = await installs.deployer_of(*context.release[1:], record) if ours.install else ours
            if not held or held.install != ours.install:
                return False
            deployer = await next_deployer(installs, *context.release[1:], record, ours)
    except ReleaseTakenError:
        return False
    return _has_deployed(ours, deployer, record)


def _installs(destination: Destination, request: Request) -> Installs:
    return Installs(request.operator.client if request.operator else destination.context.client)


async def next_deployer(
    installs: Installs, namespace: str, name: str, record: Record, ours: Deployer, *, adopt: bool = False
) -> Deployer | None:
    """Return the deployer that the record is to name once `ours` has written to it, or raise if `ours` may not.

    Anyone may take a release that is deployed by hand. If a release's Install has gone or has let it go, another
    Install may take it. Otherwise the release stays with the project that the Install ran.
    """
    if not record.version:
        return ours
    held = await installs.deployer_of(namespace, name, record)
    if held and held.install:
        if held.install == ours.install:
            return replace(ours, project=ours.project or held.project, tentative=held.tentative)
        if keeper := await installs.keeper(held.install, namespace, name):
            if adopt and not ours.install:
                return replace(ours, taken_from=held.install, tentative=not ours.is_by_hand)
            if ours.install or not keeper.is_suspended:
                raise ReleaseTakenError(_kept_by_install(f"{namespace}/{name}", held, ours))
            if holder := _holder(record, ours):
                raise ReleaseTakenError(
                    f"{held} deploys release {namespace}/{name} from {holder}, and this is {ours}; "
                    "run the command in a clone of that project, or use --adopt to take the release"
                )
            return record.deployer
        if ours.install:
            return replace(ours, tentative=True)
    own = record.deployer and replace(record.deployer, install="")
    if ours.is_by_hand:
        return own
    if holder := _holder(record, ours):
        if adopt:
            return replace(ours, tentative=True)
        way = "set spec.adopt" if ours.install else "use --adopt"
        raise ReleaseTakenError(
            f"release {namespace}/{name} is deployed by {holder}, not by {ours}; "
            f"give it another name or namespace, or {way} to take it over{_naming_advice(own, ours)}"
        )
    return _continued(own, record, ours)


def _continued(own: Deployer | None, record: Record, ours: Deployer) -> Deployer:
    """Return the deployer for a release that nobody else has a claim to. `own` is the one that its record names."""
    if not own:  # an old record, whose label shows that the project has deployed it
        return replace(ours, tentative=not record.project)
    if not own.path:
        return replace(ours, taken_from=own.taken_from, tentative=True)
    # Two checkouts of one project may differ in their remotes, and must not rewrite the record in turns.
    knows_more = ours.install or (ours.project and not own.project) or (ours.repositories and not own.repositories)
    return replace(ours, taken_from=own.taken_from, tentative=own.tentative) if knows_more else own


async def _check(destination: Destination, request: Request, release: Recorded, installs: Installs) -> Deployer | None:
    (context, record), project, ours = release, destination.project, destination.deployer
    _, namespace, name = context.release
    if context.name not in destination.releases and destination.options.get("namespace") and not project.env:
        ours = Deployer()  # the file does not list this release, so the command counts as run by hand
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
    is_named = destination.is_named(context.name) or ours.is_by_hand
    may_delete = is_named or destination.adopts or _has_deployed(ours, deployer, record)
    if request.is_delete and record.latest and not may_delete:
        raise ReleaseTakenError(
            f"release {namespace}/{name} was there before {ours}, which has not deployed it; to delete it, name it"
        )
    return deployer


def _has_deployed(ours: Deployer, named: Deployer | None, record: Record) -> bool:
    """Whether a project or Install that may write to the release has also succeeded with it."""
    if not named:
        return bool(record.project)
    return not named.tentative and bool(named.path or ours.install)


def _holder(record: Record, ours: Deployer) -> str:
    """Describe whoever else has a claim to the release, or return "" if nobody has."""
    held = record.deployer
    if ours.is_by_hand:
        return ""
    if not held:  # an old record has only a label, made from the name of a project's file and its environment
        is_anothers = record.project and not record.project.startswith(label_prefix(ours))
        return "another project or environment" if is_anothers else ""
    if held.path and not held.is_same_environment(ours):
        return str(replace(held, install=""))
    return "whoever took it with --adopt" if ours.install and held.taken_from == ours.install else ""


def _naming_advice(held: Deployer | None, ours: Deployer) -> str:
    if held and held.repositories and held.env == ours.env and not (ours.repositories or ours.project or ours.install):
        name = PurePosixPath(ours.path).name
        return f". If this is that project outside its git checkout, give it a name with the key project in {name}"
    return ""


def _kept_by_install(release: str, held: Deployer, ours: Deployer) -> str:
    if ours.install:
        return f"release {release} belongs to {held}; use another name"
    namespace, _, name = held.install.partition("/")
    return (
        f"{held} keeps release {release} at its source, and would undo this command; change the source, "
        f"first run `moorage operator suspend {name} -n {namespace}`, or use --adopt to take the release from it"
    )
