"""Dividing a project's releases between moorage and a live Argo CD or Flux, so that two tools never fight."""

import shlex
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import msgspec

from moorage.engine.commands.clusters import Destination
from moorage.engine.commands.records import Records
from moorage.engine.commands.request import Request
from moorage.engine.context import Context
from moorage.engine.observe.controllers import read_ancestors
from moorage.engine.observe.live import WholeReader
from moorage.engine.plan.observed import LiveObjects
from moorage.engine.results import Result
from moorage.errors import InputError, MoorageError, first_few
from moorage.kube.retry import unless_forbidden
from moorage.manifest.definition import Ref
from moorage.manifest.gitops import CONTROLLERS, Controller, controller_of
from moorage.messages import Message
from moorage.release.record import Member, Record
from moorage.sources.project.model import ProjectRelease

MOST_NAMED = 10


class Division(NamedTuple):
    own: list[str]  # the chosen releases that moorage deploys, or would
    controlled: dict[str, Controller | None]  # all that a controller deploys, or will once its parent has created it
    apart: list[Result]  # of the chosen releases that are not planned


async def divide(destination: Destination, request: Request, names: Sequence[str]) -> Division:
    """Sort the chosen releases, and refuse a command that would write to one that is not moorage's to write."""
    chosen = [destination.releases[name] for name in names]
    apart = {each.name: result for each in chosen if (result := _set_aside(destination, request, each))}
    needs_all = (request.writes or request.is_delete) and not request.isolates
    if needs_all and (unreadable := [each for each in apart.values() if each.error]):
        lines = [f"release {each.release} cannot be read: {each.error}" for each in unreadable]
        way = "" if destination.project.selected or request.operator else "\nto go on without it, name another release"
        raise InputError(first_few(lines, MOST_NAMED, "\n") + way)
    names = [each.name for each in chosen if each.name not in apart]
    _refuse_unverified(request, [destination.releases[name] for name in names])
    is_preview = request.verb == "status" or (request.verb == "plan" and not request.recall)
    if request.hand_over:
        return await _without_started(destination, request, names, list(apart.values()))
    releases = [r for r in destination.releases.values() if _is_known(r.controller) and destination.reaches(r)]
    if not (releases and (is_preview or request.verb == "apply")):
        return Division(names, {}, list(apart.values()))
    live = await _read_controllers(destination, releases)
    found = {r.name: controller_of(live.found[r.controller]) for r in releases if r.controller in live.found}
    active = {name: each for name, each in found.items() if not each.is_suspended}
    if not is_preview:
        if taken := {f"release {name}": active[name] for name in names if name in active}:
            raise await refusal(destination.home or destination.context, taken)
        return Division(names, {}, list(apart.values()))

    is_run = bool(active) or any(each.generator and each.generator.ref in live.found for each in releases)

    async def is_controlled(release: ProjectRelease) -> bool:
        if release.name in active:
            return True
        if destination.adopts or not (is_run or release.name in found or release.controller in live.unread):
            return False
        return not (await unless_forbidden(destination.contexts[release.name].store.read(), Record())).latest

    readable = [each for each in releases if not (each.error or each.suspended)]
    verdicts = await destination.context.tasks.gather(map(is_controlled, readable))
    controlled = {}
    for release in (each for each, verdict in zip(readable, verdicts, strict=True) if verdict):
        if release.controller not in live.unread:
            controlled[release.name] = found.get(release.name)
        elif release.name in names:
            cause = f"cannot read {release.controller}: {live.unread[release.controller].message}"
            apart[release.name] = unplanned(destination.contexts[release.name], request, cause)
    own = [name for name in names if name not in controlled and name not in apart]
    return Division(own, controlled, list(apart.values()))


async def _without_started(
    destination: Destination, request: Request, names: Sequence[str], apart: list[Result]
) -> Division:
    """A hand-over applies only the releases that the controller does not have yet."""
    started = await read_started(destination)
    for name in filter(started.__contains__, names):
        note = Message(f"it is left to {destination.releases[name].controller}", "left-alone")
        apart.append(destination.contexts[name].result(request.command, (), notes=(note,)))
    return Division([name for name in names if name not in started], {}, apart)


async def read_started(destination: Destination) -> set[str]:
    """The releases whose controller, or the object that generates that, is on the cluster."""
    releases, started = [each for each in destination.releases.values() if _is_known(each.controller)], set()
    live = await _read_controllers(destination, releases)
    if ref := next(iter(live.unread), None):
        raise InputError(f"cannot hand over, since {ref} cannot be read: {live.unread[ref].message}")
    for release in releases:
        if release.controller in live.found:
            if (controller := controller_of(live.found[release.controller])).is_suspended and not release.suspended:
                raise InputError(f"cannot hand over to {controller}, which is suspended; resume it, or delete it")
            started.add(release.name)
        elif release.generator and release.generator.ref in live.found:
            started.add(release.name)
    return started


def to_set_aside(
    destination: Destination, request: Request, records: Records, errors: Mapping[str, MoorageError]
) -> dict[str, str]:
    """Of the releases that fail to render on this cluster, those that the command goes on without, each with why."""
    causes = {}
    for name, error in errors.items():
        release = destination.releases[name]
        may_wait = request.verb != "status" and release.needs and records.chosen[name].context.looked_up
        if (release.controller or request.isolates) and not may_wait:
            causes[name] = str(error)
    return causes


def without(
    destination: Destination, request: Request, records: Records, causes: Mapping[str, str], rendered: Container[str]
) -> tuple[Destination, Records, list[Result]]:
    """Set these releases aside, and return a result for each that was chosen.

    A `rendered` release still tells which objects move into it, until it causes a second error. Any other counts as
    unreadable, so that its siblings keep all that they drop.
    """
    releases, chosen, idle, apart = dict(destination.releases), dict(records.chosen), dict(records.idle), []
    for name, cause in causes.items():
        if name not in rendered or name not in chosen:
            releases[name] = msgspec.structs.replace(releases[name], error=cause)
        if name in chosen:
            idle[name] = chosen.pop(name)
            apart.append(unplanned(idle[name].context, request, cause))
    return replace(destination, releases=releases), records._replace(chosen=chosen, idle=idle), apart


def unplanned(context: Context, request: Request, cause: str) -> Result:
    error = cause if isinstance(cause, Message) else cause.removeprefix(f"release {context.name}: ")
    return context.result(request.command, (), error=error, incomplete=True)


async def refusal(context: Context, managed: Mapping[str, Controller]) -> InputError:
    """The error for these releases or objects, with the commands that make their controllers let go."""
    controllers = {each.ref: each for each in managed.values()}
    async with context.in_time():
        ancestors = await read_ancestors(context, controllers.values())
    lines = [f"{what} is managed by {controller}" for what, controller in managed.items()]
    tools = " and ".join(sorted({each.tool for each in controllers.values()}))
    staying = [each for each in ancestors if each.ref not in controllers]
    commands: list[tuple[list[str], Ref]] = []
    for ref, controller in ({each.ref: each for each in ancestors} | controllers).items():
        commands += ((words, ref) for words in (controller.to_let_go if ref in controllers else [controller.to_stop]))
    advice = [f"{tools} would undo this command. To make {tools} let go without deleting anything, run:"]
    advice += _kubectl(context, commands, {each.ref for each in ancestors})
    if staying:
        names = first_few([str(each.ref) for each in staying])
        advice.append(f"That also stops {names}, which would bring back what you delete for as long as git defines it.")
    return InputError("\n".join([first_few(lines, MOST_NAMED, "\n"), *advice, "Then use --adopt."]))


def _kubectl(context: Context, commands: Sequence[tuple[list[str], Ref]], parents: Collection[Ref]) -> Iterator[str]:
    """The parents' commands keep their order. The others are joined, with every delete after the other commands."""
    cluster = context.client.cluster
    given = {"--kubeconfig": cluster.kubeconfig, "--context": context.events.context or cluster.context}
    flags = [word for flag, value in given.items() if value for word in (flag, str(value))]
    first = [each for each in commands if each[1] in parents]
    rest = sorted((each for each in commands if each[1] not in parents), key=lambda c: (c[0][0] == "delete", c[1]))
    for ((verb, *words), (group, kind, namespace)), same in groupby(first + rest, key=lambda c: (c[0], c[1][:3])):
        names = [ref.name for _, ref in same]
        yield shlex.join(["kubectl", verb, f"{kind.lower()}.{group}", *names, "-n", namespace, *words, *flags])


def _refuse_unverified(request: Request, releases: Iterable[ProjectRelease]) -> None:
    unverified = [f"release {each.name}: {each.unverified}" for each in releases if each.unverified]
    if unverified and request.writes and not request.recall:
        raise InputError(first_few(unverified, MOST_NAMED, "\n"))


def _is_known(controller: Ref | None) -> bool:
    """An unreadable release may stand for an object of any kind, such as a ResourceSet."""
    return bool(controller and controller.group_kind in CONTROLLERS)


def _set_aside(destination: Destination, request: Request, release: ProjectRelease) -> Result | None:
    """The result of a release that the command leaves alone, whatever the cluster holds."""
    context, is_named = destination.contexts[release.name], destination.is_named(release.name)
    if not destination.reaches(release):
        why = f"it is for another cluster; to reach that, give --destination {shlex.quote(release.destination)}=CONTEXT"
        if is_named:
            raise InputError(f"release {release.name}: {why}")
        return context.result(request.command, (), notes=(Message(why, "left-alone"),), incomplete=True)
    if is_named and request.recall and request.verb != "status":  # its record is enough
        return None
    if release.suspended:
        return context.result(
            request.command, (), notes=(Message("it is suspended, so it is left alone", "left-alone"),)
        )
    return unplanned(context, request, release.error) if release.error else None


async def _read_controllers(destination: Destination, releases: Iterable[ProjectRelease]) -> LiveObjects:
    """A controller is on its parent's cluster, which need not be the one that it deploys to."""

    async def read(context: Context, refs: list[Ref]) -> LiveObjects:
        async with context.in_time():
            await context.mapper.refresh()
            return await WholeReader(context).read(Member(*ref, "") for ref in refs)

    here, at_home = list[Ref](), list[Ref]()
    for release in releases:
        assert release.controller
        refs = at_home if destination.home and release.parent not in destination.releases else here
        refs += [release.controller, release.generator.ref] if release.generator else [release.controller]
    live = await read(destination.context, here)
    if destination.home:
        more = await read(destination.home, at_home)
        return LiveObjects(live.found | more.found, live.unread | more.unread)
    return live
