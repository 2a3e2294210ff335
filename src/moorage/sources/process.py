"""Running another program, with limits, and never leaving it behind."""

import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Thread
from typing import IO, NamedTuple

from moorage.errors import InputError
from moorage.sources import limits
from moorage.sources.files import Tree
from moorage.sources.limits import Budget
from moorage.sources.urls import without_credentials

_MAX_MESSAGE = 4000
_MAX_ERRORS = 64 * 1024  # far more than is shown, so that a value to hide is not cut in two
_MEMORY = "/dev/shm"
_CHUNK = 64 * 1024
_LINGER_SECONDS = 2.0  # an agent that the program started may keep its stderr open for good


def find(source: str, *programs: str, package: str) -> str:
    """Returns the path of the first of these programs that is installed. `package` is its name on conda-forge."""
    if path := next(filter(None, map(shutil.which, programs)), None):
        return path
    raise InputError(
        f"{source} needs {' or '.join(programs)}, which is not on PATH; install it, "
        f"for example with `brew install {programs[0]}` or `conda install -c conda-forge {package}`"
    )


@dataclass(frozen=True)
class Runner:
    """Runs programs for a source in `tree`. All of them share one time limit and one budget of output."""

    tree: Tree = field(default_factory=Tree)
    time_limit: float | None = None
    budget: Budget = field(default_factory=Budget)
    hide: Callable[[str], str] = without_credentials  # takes secrets out of a program's message
    is_in_operator: bool = False  # whose tenants share what little memory it has
    began: float = field(default_factory=time.monotonic)

    def run(
        self,
        command: Sequence[str | Path],
        *,
        what: str,
        stdin: bytes = b"",
        pipes: Sequence[int] = (),
        variables: Mapping[str, str] | None = None,
    ) -> bytes:
        """Returns the program's output. If it fails, that is an InputError, whatever it printed before.

        `what` names the work in messages. A confined program's environment is `variables` and an empty home.
        """
        seconds = math.inf if self.time_limit is None else self.began + self.time_limit - time.monotonic()
        is_confined = self.tree.is_confined
        with (
            scratch_folder() as home,
            started(
                command,
                what=what,
                env={
                    **({"HOME": str(home), "TMPDIR": str(home)} if is_confined else _inherited()),
                    **(variables or {}),
                },
                stdin=stdin,
                pipes=pipes,
                cwd=home if is_confined else None,
                seconds=seconds,
                max_file_bytes=limits.MAX_BYTES if is_confined else None,
            ) as child,
        ):
            try:
                child.wait(seconds)
            except subprocess.TimeoutExpired:
                raise InputError(f"{what} took longer than the limit of {self.time_limit:g} s") from None
            self.budget.count_bytes(len(data := child.output()), what)
            if status := child.process.returncode:
                raise self.failure(what, child.errors() or f"exit status {status}")
        return data

    def failure(self, what: str, message: str) -> InputError:
        message = self.hide(self.tree.renamed_in(message))
        return InputError(f"{what} failed:\n{textwrap.indent(message[:_MAX_MESSAGE], '    ')}")


def _inherited() -> dict[str, str]:
    """Helm's own variables would point `lookup` at another cluster than the one that moorage uses."""
    return {name: value for name, value in os.environ.items() if not name.startswith("HELM_KUBE")}


@contextmanager
def scratch_folder(*, in_memory: bool = False) -> Iterator[Path]:
    """Makes a folder that only this user can read. `in_memory` keeps it off the disk, where the system allows that."""
    parent = _MEMORY if in_memory and os.access(_MEMORY, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="moorage-", dir=parent) as folder:
        yield Path(folder)


class _Output(Thread):
    """What a program prints, up to a size. It is kept in memory, since it may hold decrypted values."""

    def __init__(self, pipe: IO[bytes], most: int, *, drain: bool = False) -> None:
        super().__init__(daemon=True)
        self._pipe, self._most, self._drain, self.data = pipe, most, drain, bytearray()
        self.start()

    def run(self) -> None:
        with self._pipe:  # closing it early ends a program that prints too much
            while (self._drain or len(self.data) < self._most) and (chunk := self._pipe.read(_CHUNK)):
                self.data += chunk[: self._most - len(self.data)]


class Child(NamedTuple):
    process: subprocess.Popen[bytes]
    stdout: _Output
    stderr: _Output

    def wait(self, seconds: float) -> None:
        """Waits for the output to end first, since Popen waits with a time limit by sleeping up to 50 ms at a time."""
        if math.isinf(seconds):
            self.process.wait()
        else:
            deadline = time.monotonic() + seconds
            self.stdout.join(max(seconds, 0))
            self.process.wait(max(deadline - time.monotonic(), 0))

    def output(self) -> bytes:
        """Returns what the program printed, up to one byte more than the limit on input."""
        self.stdout.join()
        return bytes(self.stdout.data)

    def errors(self) -> str:
        self.stderr.join(_LINGER_SECONDS)
        return self.stderr.data.decode(errors="replace").strip()


@contextmanager
def piped(data: bytes) -> Iterator[int]:
    """A descriptor from which a child can read the data once, so that it need not go into a file."""
    readable, writable = os.pipe()

    def feed() -> None:
        with suppress(BrokenPipeError), os.fdopen(writable, "wb") as pipe:
            pipe.write(data)

    Thread(target=feed, daemon=True).start()
    try:
        yield readable
    finally:
        os.close(readable)


@contextmanager
def started(
    command: Sequence[str | Path],
    *,
    what: str,
    env: Mapping[str, str],
    stdin: bytes = b"",
    pipes: Sequence[int] = (),
    cwd: str | Path | None = None,
    seconds: float = math.inf,
    max_file_bytes: int | None = None,
) -> Iterator[Child]:
    """The block waits for the program, which is killed if the block ends first. It inherits `pipes`.

    With `max_file_bytes` it is confined: on Linux its files, memory and processor time are then limited.
    """
    # In a session of its own its children can be killed with it, but it cannot ask at the user's terminal.
    is_detached = max_file_bytes is not None or math.isfinite(seconds)
    try:
        with piped(stdin) as given:
            process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=pipes,
                cwd=cwd,
                env=env,
                start_new_session=is_detached,
            )
    except (OSError, ValueError) as error:
        raise InputError(f"{what} could not start: {error}") from None
    try:
        if max_file_bytes is not None:
            _limit(process.pid, max_file_bytes, seconds)
        assert process.stdout and process.stderr
        stdout, stderr = _Output(process.stdout, limits.MAX_BYTES + 1), _Output(process.stderr, _MAX_ERRORS, drain=True)
        yield Child(process, stdout, stderr)
    finally:
        if is_detached and process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()


def _limit(pid: int, file_bytes: int, seconds: float) -> None:
    if sys.platform == "linux":
        import resource

        most = {resource.RLIMIT_DATA: limits.MAX_RENDERER_MEMORY, resource.RLIMIT_FSIZE: file_bytes}
        if math.isfinite(seconds):  # ends a program that outlives a killed parent
            most[resource.RLIMIT_CPU] = (math.ceil(max(seconds, 0)) + 1) * (os.cpu_count() or 1)
        for kind, limit in most.items():
            with suppress(ProcessLookupError, PermissionError):  # it has ended, or its limit is lower already
                resource.prlimit(pid, kind, (limit, limit))
