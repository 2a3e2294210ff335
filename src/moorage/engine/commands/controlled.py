"""Planning the releases that Argo CD or Flux deploys. The controller's inventory stands in for moorage's record."""

import asyncio
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.controlled_charts import as_last_rendered, changed_hooks, with_live_values
from moorage.engine.commands.controllers import unplanned
from moorage.engine.commands.former_secrets import without_former_secrets
from moorage.engine.commands.inputs import Read, render_together
from moorage.engine.commands.plan import Proposal, plan_together
from moorage.engine.commands.request import Request
from moorage.engine.commands.siblings import Settled
from moorage.engine.context import Context
from moorage.engine.observe.controllers import Deployed, read_deployed, read_secret_inputs
from moorage.engine.observe.live import WholeReader
from moorage.engine.plan.controlled import Dropped, compared, dropped_by
from moorage.engine.plan.desired import Control, InProject, Inputs
from moorage.engine.plan.siblings import Share
from moorage.engine.results import Result
from moorage.engine.ssa.ownership import uid_of
from moorage.errors import InputError, MoorageError, first_few
from moorage.graph.bundle import Bundle
from moorage.health.state import State
from moorage.manifest.definition import Definition, Json, Ref
from moorage.manifest.gitops import APPLICATION_SET, CONTROLLERS, Controller, controller_of
from moorage.manifest.lint import refuse_errors
from moorage.messages import Message
from moorage.release.record import Member, Record, digest_of
from moorage.sources.project.model import ProjectRelease
from moorage.sources.render.capabilities import crds_in
from moorage.tasks import all_of

_NOTHING = Read(Inputs(), Inputs())


@dataclass(frozen=True, eq=False)
class _Release:
    """A release, with its live controller and what that has deployed."""

    context: Context
    controller: Controller | None  # None until its parent has created it
    deployed: Deployed
    read: Read
    bundle: Bundle
    defined: Mapping[Ref, Definition]  # hooks too
    is_removed: bool = False  # the change deletes the controller

    @property
    def dropped(self) -> list[Member]:
        return [Member(*ref, version) for ref, version in self.deployed.inventory.items() if ref not in self.defined]


async def plan_controlled(
    destination: Destination, request: Request, controllers: Mapping[str, Controller | None]
) -> tuple[list[Proposal], list[Result]]:
    """The plans for the chosen releases and for the children that they remove, and a result for each unreadable one."""
    planning = _Planning(destination, request, controllers)
    selected = destination.selected
    chosen = await planning.read([name for name in controllers if name in selected])
    if not chosen:
        return [], list(planning.failures.values())
    others: list[_Release] = []
    if destination.project.selection and request.verb == "plan" and any(each.dropped for each in chosen):
        others = await planning.read([name for name in controllers if name not in selected])  # an object may move there
    releases = planning.settle(chosen, [*chosen, *others])
    if request.verb == "plan" and not destination.project.standalone:
        releases += await planning.removed_children(releases, [*chosen, *others])
    proposals = await plan_together(request.verb, releases, [], planning.reader)
    failures = [each for name, each in planning.failures.items() if name in selected or name not in controllers]
    return await all_of(map(planning.explained, proposals)), failures


class _Planning:
    def __init__(self, destination: Destination, request: Request, controllers: Mapping[str, Controller | None]):
        self._destination, self._request, self._controllers = destination, request, controllers
        self._notes: dict[str, list[str]] = {}
        self.reader = WholeReader(destination.context)
        self.failures: dict[str, Result] = {}

    async def read(self, names: Collection[str]) -> list[_Release]:
        """Read these releases' inventories, sources and live objects, and note the failure of any that has one."""
        destination = self._destination
        contexts = {name: _as_controlled(destination.contexts[name]) for name in names}
        inventories = await all_of(self._deployed(contexts[name], self._controllers[name]) for name in names)
        deployed = {name: each for name, each in zip(names, inventories, strict=True) if each}
        records = {name: as_last_rendered(contexts[name], each) for name, each in deployed.items()}
        releases = {name: destination.releases[name] for name in deployed}
        reads, errors = await render_together(destination, self._request, releases, records)
        for name, error in errors.items():
            self._fail(contexts[name], error)
        crds = [crd for each in reads.values() for crd in crds_in(each.whole.manifest.definitions)]

        def expanded(name: str, read: Read) -> _Release:
            return _release(contexts[name], self._controllers[name], deployed[name], read, crds)

        async def refined(release: _Release) -> _Release | None:
            name = release.context.name
            try:
                read = await with_live_values(destination, records[name], release.read, deployed[name], live.found)
                return release if read is release.read else expanded(name, read)
            except InputError as error:
                self._fail(release.context, error)
                return None

        found = []
        for name in filter(reads.__contains__, names):
            try:
                found.append(expanded(name, reads[name]))
            except InputError as error:
                self._fail(contexts[name], error)
        async with destination.context.in_time():
            defined = [Member(*d.ref, d.version) for each in found for d in each.bundle.definitions]
            live = await self.reader.read([*defined, *(member for each in found for member in each.dropped)])
        return [each for each in await all_of(map(refined, found)) if each]

    def settle(self, releases: Sequence[_Release], everyone: Sequence[_Release]) -> list[Settled]:
        """Give each release a record and a share that say what its controller will delete, and what it will leave."""
        owners: dict[Ref, _Release] = {}
        for release in sorted(everyone, key=lambda each: each not in releases):
            for ref in release.bundle.policies:
                owners.setdefault(ref, release)
        return [self._settled(each, owners) for each in releases]

    async def removed_children(self, parents: Sequence[Settled], everyone: Sequence[_Release]) -> list[Settled]:
        """A release of no objects for each controller that the change deletes, or that stops generating others."""
        destination, found = self._destination, list[Settled]()
        listed = {each.controller for each in destination.whole}
        generating = await self._generating(parents, listed)
        level = self.settle(generating, everyone)
        seen, parents = {*listed, *(each.context.controller for each in level)}, [*parents, *level]
        while parents:
            found += level
            doomed = (ref for each in parents for ref in _doomed(each) if ref.group_kind in CONTROLLERS)
            refs = [ref for ref in dict.fromkeys(doomed) if ref in self.reader.live.found and ref not in seen]
            seen.update(refs)
            children = await all_of(self._removed(controller_of(self.reader.live.found[ref])) for ref in refs)
            parents = level = self.settle([each for each in children if each], everyone)
        return found

    async def explained(self, proposal: Proposal) -> Proposal:
        """The proposal with its notes, and with an error if some of its objects could not be read."""
        context, summary = proposal.context, proposal.summary
        notes, controller = [*summary.notes, *self._notes.get(context.name, ())], self._controllers.get(context.name)
        if summary.changed and controller and controller.delay:
            notes.append(f"{controller.tool} does not act on a difference until {controller.delay}")
        unread = {o.ref: o.reason for o in summary.objects if o.ref in self.reader.live.unread}
        objects = [
            msgspec.structs.replace(each, action=None, changes=(), state=State.UNKNOWN) if each.ref in unread else each
            for each in summary.objects
        ]
        if controller and controller.decrypts:
            objects = await asyncio.to_thread(
                without_former_secrets, objects, controller, self._destination.project.path
            )
        error = f"cannot read {first_few(list(map(str, unread)))}: {next(iter(unread.values()))}" if unread else ""
        summary = replace(summary, objects=tuple(objects), revision=None, error=error, incomplete=bool(unread))
        return proposal._replace(summary=replace(summary, notes=tuple(map(context.redactor.text, notes))))

    def _settled(self, release: _Release, owners: Mapping[Ref, _Release]) -> Settled:
        context, controller, live = release.context, release.controller, self.reader.live
        assert context.controller
        shared = [ref for ref in release.bundle.policies if owners[ref] is not release]
        for ref in shared:
            if _differs(ref, release, owners[ref]):
                context.events.warn(_conflict(ref, owners[ref]))
        dropped = self._dropped(release, owners)
        context.events.warn(*dropped.warnings)
        self._notes.setdefault(context.name, []).extend(changed_hooks(release.defined, release.deployed))
        parent = owners.get(context.controller)
        reinstalls = bool(controller and parent and controller.reinstalls(parent.defined[context.controller].body))
        kind, deployed = CONTROLLERS[context.controller.group_kind], release.deployed
        control = Control(kind, deployed.inventory.keys(), deployed.written, reinstalls)
        defined = (Member(*each.ref, each.version) for each in release.bundle.definitions if each.ref in live.found)
        inventory = {each.ref: _with_uid(each, live.found) for each in (*defined, *dropped.members)}
        project = InProject(context.name, share=Share(borrowed=set(shared), moving=dropped.kept), control=control)
        return Settled(context, Record(inventory=inventory), release.read, release.bundle, project)

    def _dropped(self, release: _Release, owners: Mapping[Ref, _Release]) -> Dropped:
        """Whether a release of the project prunes is as git says now. For a removed one, its live controller says."""
        name, controller, members = release.context.name, release.controller, release.dropped
        if not controller:
            return Dropped([], {}, [])
        prunes = name not in self._controllers or self._destination.contexts[name].options.prune
        takers = {each.ref: owners[each.ref].context.name for each in members if each.ref in owners}
        dropped = dropped_by(controller, members, self.reader.live, takers, prunes, is_removed=release.is_removed)
        if len(dropped.members) > len(dropped.kept) and (unreadable := self._unreadable()):
            text = f"release {first_few(unreadable)} cannot be read, and may define what this release deletes"
            dropped.warnings.append(Message(text, "may-move", release=unreadable[0]))
        return dropped

    async def _generating(self, parents: Sequence[Settled], listed: Collection[Ref | None]) -> list[_Release]:
        """The ApplicationSets that stay, each with the live Applications that it no longer generates."""
        destination = self._destination
        sets = {ref for each in parents for ref in each.bundle.policies if ref.group_kind == APPLICATION_SET}
        if not destination.project.selection:  # a set at the root is no release's object
            roots = (each.generator.ref for each in destination.whole if each.generator and not each.parent)
            sets.update(ref for ref in roots if ref.group_kind == APPLICATION_SET and not destination.home)
        live = await self.reader.read(Member(*ref, "") for ref in sets.difference(listed))
        found = []
        for controller in (controller_of(live.found[ref]) for ref in sorted(live.found)):
            if gone := {ref: version for ref, version in controller.inventory.items() if ref not in listed}:
                found.append(await self._of_nothing(self._context_for(controller), controller, Deployed(gone)))
        return found

    async def _removed(self, controller: Controller) -> _Release | None:
        context = self._context_for(controller)
        if controller.is_remote:
            note = f"{controller.ref} is deleted, and its objects on another cluster are not shown"
            self.failures[context.name] = context.result(self._request.command, (), notes=(note,), incomplete=True)
        elif deployed := await self._deployed(context, controller):
            self._notes[context.name] = [f"{controller.ref} is deleted"]
            return replace(await self._of_nothing(context, controller, deployed._replace(hooks={})), is_removed=True)
        return None

    async def _of_nothing(self, context: Context, controller: Controller, deployed: Deployed) -> _Release:
        release = _release(context, controller, deployed, _NOTHING, ())
        async with context.in_time():
            await self.reader.read(release.dropped)
        return release

    def _context_for(self, controller: Controller) -> Context:
        """A context for a controller that is no release of the project."""
        ref, taken = controller.ref, {*self._destination.releases, *self._notes, *self.failures}
        name = f"{ref.kind}/{ref.namespace}/{ref.name}" if ref.name in taken else ref.name
        self._notes[name] = []
        release = ProjectRelease(name=name, stored_name=digest_of(ref), namespace=ref.namespace, controller=ref)
        return _as_controlled(self._destination.context_of(release))

    async def _deployed(self, context: Context, controller: Controller | None) -> Deployed | None:
        try:
            async with context.in_time():
                if controller:
                    home = self._destination.home if controller.is_remote else None
                    context.redactor.learn(await read_secret_inputs(home or context, controller))
                return await read_deployed(context, controller)
        except MoorageError as error:
            self._fail(context, InputError(f"cannot read Helm's record: {error}"))
            return None

    def _fail(self, context: Context, error: MoorageError) -> None:
        self.failures[context.name] = unplanned(context, self._request, str(error))

    def _unreadable(self) -> list[str]:
        unreadable = [each.name for each in self._destination.releases.values() if each.error]
        return unreadable + [name for name, each in self.failures.items() if each.error]


def _as_controlled(context: Context) -> Context:
    """A controller asks nobody before it adopts or prunes, and adapts nothing to a platform."""
    switches = dict.fromkeys(("adopt", "prune", "allow_empty", "create_namespace"), True)
    options = replace(context.options, platform=None, roll_on_config=False, **switches)  # type: ignore[arg-type]
    return replace(context, options=options, is_controlled=True)


def _release(
    context: Context, controller: Controller | None, deployed: Deployed, read: Read, crds: Sequence[Definition]
) -> _Release:
    assert context.controller
    kind, discovery = CONTROLLERS[context.controller.group_kind], context.mapper.discovery
    bundle, defined = compared(kind, read.inputs, discovery, context.release.namespace, crds)
    refuse_errors(bundle.objects)
    return _Release(context, controller, deployed, read, bundle, defined)


def _with_uid(member: Member, live: Mapping[Ref, Json]) -> Member:
    """The planner takes a live object for the release's own if the inventory has its UID."""
    return msgspec.structs.replace(member, uid=uid_of(live[member.ref])) if member.ref in live else member


def _doomed(release: Settled) -> Iterator[Ref]:
    staying = release.bundle.policies.keys() | release.project.share.moving.keys()
    return (ref for ref in release.record.inventory if ref not in staying)


def _differs(ref: Ref, one: _Release, other: _Release) -> bool:
    return one.defined[ref].body | {"metadata": {}} != other.defined[ref].body | {"metadata": {}}


def _conflict(ref: Ref, owner: _Release) -> Message:
    text = (
        f"release {owner.context.name} defines {ref} differently, so the two overwrite each other; that one's is shown"
    )
    return Message(text, "defined-twice", object=ref, release=owner.context.name)
