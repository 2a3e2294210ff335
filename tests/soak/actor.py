"""One command in a process of its own, so that it can be killed or frozen, and all that it said."""

import asyncio
import json
import multiprocessing
import os
import signal

import moorage
from moorage.manifest.definition import Ref
from moorage.release import lock
from tests.sandbox.waiting import eventually

FREEZE = signal.SIGURG  # harmless to a process that is no longer listening

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["moorage.api", "tests.soak.actor"])


class Actor:
    """`lock_constants` shorten the lock's times in this process."""

    def __init__(self, log, command, release, *args, lock_constants=None, **options):
        self.name, self.command, self.args, self.options = log.name, command, args, options
        self._log, self._stderr = log, log.with_suffix(".stderr")
        for path in self._log, self._stderr:
            path.touch()
        work = self._log, self._stderr, command, release, args, options, lock_constants or {}
        self._process = _processes.Process(target=_act, args=work, daemon=True)
        self._process.start()
        loop = asyncio.get_running_loop()
        self.exited = loop.create_future()
        loop.add_reader(self._process.sentinel, self._on_exit, loop)

    def _on_exit(self, loop):
        loop.remove_reader(self._process.sentinel)
        self._process.join()
        self.exited.set_result(self._process.exitcode)

    def send(self, number):
        if self._process.is_alive():
            os.kill(self._process.pid, number)

    async def freeze(self):
        self.send(FREEZE)
        await eventually(lambda: self.exited.done() or self._said("frozen"))

    def _said(self, key):
        lines = self._log.read_text().split("\n")[:-1]  # the last may be half written
        return [line[key] for line in map(json.loads, lines) if key in line]

    @property
    def output(self):
        return "\n".join(self._said("text"))

    @property
    def plans(self):
        """The digest of each plan that it set out on."""
        return self._said("plan")

    @property
    def ok(self):
        return self._said("ok") == [True]

    @property
    def kept(self):
        return {Ref(*ref) for refs in self._said("kept") for ref in refs}

    @property
    def crash(self):
        code = self.exited.result() if self.exited.done() else 0
        return self._stderr.read_text() or (f"exit code {code}" if code not in (0, -signal.SIGKILL) else "")

    @property
    def ending(self):
        return "".join(self._said("ending")) or ("killed" if self.exited.done() else "frozen")


def _act(log, stderr, command, release, args, options, lock_constants):
    for name, value in lock_constants.items():
        assert hasattr(lock, name)
        setattr(lock, name, value)
    with log.open("w", buffering=1) as lines, stderr.open("w") as errors:
        os.dup2(errors.fileno(), 2)
        asyncio.run(_run(lambda **line: print(json.dumps(line), file=lines), command, release, args, options))


async def _run(say, command, release, args, options):
    def freeze():
        say(frozen=True)
        signal.raise_signal(signal.SIGSTOP)

    def on_event(event):
        if isinstance(event, moorage.Planned):
            say(plan=event.plan.digest, text=repr(event.plan.objects))
        say(text=repr(event))

    # It stops between any two steps of the event loop. No lease can guard the microseconds from a check to its send.
    asyncio.get_running_loop().add_signal_handler(FREEZE, freeze)
    if command in ("apply", "plan"):
        args = [moorage.Manifest(list(args[0].values()))]
    if command.endswith("_project"):
        release, args = moorage.read_project(args[0], release=release, env=options.pop("env", None)), ()
    try:
        result = await getattr(moorage.aio, command)(release, *args, on_event=on_event, **options)
    except moorage.MoorageError as error:
        say(text=str(error), ending=repr(error))
    else:
        releases = getattr(result, "releases", [result])
        objects = [each for one in releases for each in one.objects]
        kept = [each for each in objects if each.action == "keep"]
        notable = [f"{each.ref}: {each.state} {each.reason}" for each in objects if not each.settled]
        notable += [f"{each.ref} is kept: {each.reason}" for each in kept]
        ending = f"{'ok' if result.ok else 'failed'} {[one.error for one in releases]} {notable}"
        say(text=repr((result, objects)), ok=result.ok, kept=[each.ref for each in kept], ending=ending)
