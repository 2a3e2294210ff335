"""Running another program, with limits, and never leaving it behind."""

import math
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import IO, NamedTuple

from moorage.errors import InputError
from moorage.sources import limits

_MAX_ERRORS = 64 * 1024  # far more than is shown, so that a value to hide is not cut in two
_CHUNK = 64 * 1024
_LINGER_SECONDS = 2.0  # an agent that the program started may keep its stderr open for good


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

    def output(self) -> bytes:
        """At most a byte more than the limit on input."""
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
