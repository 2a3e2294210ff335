"""Running a renderer, within the reading's limits."""

import math
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from moorage.errors import InputError
from moorage.sources.limits import MAX_BYTES, MAX_RENDERER_MEMORY
from moorage.sources.reading import Reading

_MAX_MESSAGE = 4000


def run(
    command: Sequence[str | Path],
    reading: Reading,
    *,
    what: str,
    stdin: bytes = b"",
    variables: Mapping[str, str] | None = None,
) -> bytes:
    """The program's output, or an InputError with its message, whatever it printed before it failed.

    `what` names the work in messages. A confined program's environment is `variables` and an empty home.
    """
    seconds = reading.seconds_left()
    is_timed = math.isfinite(seconds)
    with (
        tempfile.TemporaryDirectory(prefix="moorage-") as home,
        tempfile.TemporaryFile() as output,
        tempfile.TemporaryFile() as errors,
    ):
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
                cwd=home if reading.root else None,
                env={"HOME": home, "TMPDIR": home, **(variables or {})} if reading.root else _own_environment(),
                start_new_session=is_timed,  # so that its children can be killed with it
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{what} could not start: {error}") from None
        try:
            if reading.root:
                _limit(process.pid, seconds)
            process.communicate(stdin, timeout=max(seconds, 0) if is_timed else None)
        except subprocess.TimeoutExpired:
            raise InputError(f"{what} took longer than the limit of {reading.sources.time_limit:g} s") from None
        finally:
            _stop(process, with_group=is_timed)
        if process.returncode:
            errors.seek(0)
            message = errors.read(_MAX_MESSAGE).decode(errors="replace").strip()
            raise failure(what, message or f"exit status {process.returncode}", reading)
        output.seek(0)
        data = output.read(MAX_BYTES + 1)
    reading.budget.count_bytes(len(data), what)
    return data


def failure(what: str, message: str, reading: Reading) -> InputError:
    if reading.root:
        message = message.replace(f"{reading.root}{os.sep}", "")
    return InputError(f"{what} failed:\n{textwrap.indent(message, '    ')}")


def _own_environment() -> dict[str, str]:
    """Helm's own variables would point `lookup` at another cluster than the one that moorage uses."""
    return {name: value for name, value in os.environ.items() if not name.startswith("HELM_KUBE")}


def _limit(pid: int, seconds: float) -> None:
    if sys.platform == "linux":
        import resource

        limits = {resource.RLIMIT_DATA: MAX_RENDERER_MEMORY, resource.RLIMIT_FSIZE: MAX_BYTES}
        if math.isfinite(seconds):  # ends a renderer that outlives a killed parent
            limits[resource.RLIMIT_CPU] = (math.ceil(max(seconds, 0)) + 1) * (os.cpu_count() or 1)
        for kind, limit in limits.items():
            with suppress(ProcessLookupError, PermissionError):  # it has ended, or its limit is lower already
                resource.prlimit(pid, kind, (limit, limit))


def _stop(process: subprocess.Popen[bytes], *, with_group: bool) -> None:
    if process.poll() is None:
        if with_group:
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
