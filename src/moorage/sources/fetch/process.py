"""Running another program, with limits, and never leaving it behind."""

import math
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from moorage.errors import InputError
from moorage.sources import limits

_MAX_ERRORS = 64 * 1024  # far more than is shown, so that a value to hide is not cut in two


class Child(NamedTuple):
    """Its output goes to files, so that no amount of it fills this process's memory."""

    process: subprocess.Popen[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]

    def output(self) -> bytes:
        self.stdout.seek(0)
        return self.stdout.read(limits.MAX_BYTES + 1)

    def errors(self) -> str:
        self.stderr.seek(0)
        return self.stderr.read(_MAX_ERRORS).decode(errors="replace").strip()


@contextmanager
def started(
    command: Sequence[str | Path],
    *,
    what: str,
    env: Mapping[str, str],
    cwd: str | Path | None = None,
    seconds: float = math.inf,
    max_file_bytes: int | None = None,
) -> Iterator[Child]:
    """The block waits for the program, which is killed if the block ends first.

    With `max_file_bytes` it is confined: on Linux its files, memory and processor time are then limited.
    """
    # In a session of its own its children can be killed with it, but it cannot ask at the user's terminal.
    is_detached = max_file_bytes is not None or math.isfinite(seconds)
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=out, stderr=err, cwd=cwd, env=env, start_new_session=is_detached
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{what} could not start: {error}") from None
        with process:
            try:
                if max_file_bytes is not None:
                    _limit(process.pid, max_file_bytes, seconds)
                yield Child(process, out, err)
            finally:
                if is_detached and process.poll() is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                process.kill()


def _limit(pid: int, file_bytes: int, seconds: float) -> None:
    if sys.platform == "linux":
        import resource

        most = {resource.RLIMIT_DATA: limits.MAX_RENDERER_MEMORY, resource.RLIMIT_FSIZE: file_bytes}
        if math.isfinite(seconds):  # ends a program that outlives a killed parent
            most[resource.RLIMIT_CPU] = (math.ceil(max(seconds, 0)) + 1) * (os.cpu_count() or 1)
        for kind, limit in most.items():
            with suppress(ProcessLookupError, PermissionError):  # it has ended, or its limit is lower already
                resource.prlimit(pid, kind, (limit, limit))
