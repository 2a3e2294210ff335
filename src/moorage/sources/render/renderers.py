"""Running a renderer within the reading's limits, and reporting its failure."""

import math
import os
import shutil
import subprocess
import tempfile
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from moorage.errors import InputError
from moorage.sources.limits import MAX_BYTES
from moorage.sources.process import started
from moorage.sources.render.reading import Reading

_MAX_MESSAGE = 4000


def find(source: str, *programs: str, package: str) -> str:
    """The path of the first of these programs that is installed. `package` is its name on conda-forge."""
    if path := next(filter(None, map(shutil.which, programs)), None):
        return path
    raise InputError(
        f"{source} needs {' or '.join(programs)}, which is not on PATH; install it, "
        f"for example with `brew install {programs[0]}` or `conda install -c conda-forge {package}`"
    )


def refuse_outward_links(top: Path, reading: Reading) -> None:
    """Neither kustomize nor Helm can be told to stay in a folder. Of a confined source, all of the root is checked."""
    waiting, seen = [reading.root or reading.allowed(top)] if reading.boundary else [], set()
    while waiting:
        if (real := (start := waiting.pop()).resolve()) not in seen:
            seen.add(real)
            paths = (Path(folder, name) for folder, subfolders, files in os.walk(start) for name in subfolders + files)
            links = [reading.allowed(path) for path in paths if path.is_symlink()]
            waiting += [] if reading.root else [link for link in links if link.is_dir()]


def run(
    command: Sequence[str | Path],
    reading: Reading,
    *,
    what: str,
    stdin: bytes = b"",
    pipes: Sequence[int] = (),
    variables: Mapping[str, str] | None = None,
) -> bytes:
    """The program's output, or an InputError with its message, whatever it printed before it failed.

    `what` names the work in messages. A confined program's environment is `variables` and an empty home.
    """
    seconds = reading.seconds_left()
    with (
        tempfile.TemporaryDirectory(prefix="moorage-") as home,
        started(
            command,
            what=what,
            env=({"HOME": home, "TMPDIR": home} if reading.root else _own_environment()) | dict(variables or {}),
            stdin=stdin,
            pipes=pipes,
            cwd=home if reading.root else None,
            seconds=seconds,
            max_file_bytes=MAX_BYTES if reading.root else None,
        ) as child,
    ):
        try:
            child.process.wait(timeout=max(seconds, 0) if math.isfinite(seconds) else None)
        except subprocess.TimeoutExpired:
            raise InputError(f"{what} took longer than the limit of {reading.sources.time_limit:g} s") from None
        reading.budget.count_bytes(len(data := child.output()), what)
        if status := child.process.returncode:
            raise failure(what, child.errors() or f"exit status {status}", reading)
    return data


def failure(what: str, message: str, reading: Reading) -> InputError:
    if reading.root:
        message = message.replace(f"{reading.root}{os.sep}", "")
    message = reading.values.hidden_in(reading.hidden(message))
    return InputError(f"{what} failed:\n{textwrap.indent(message[:_MAX_MESSAGE], '    ')}")


def _own_environment() -> dict[str, str]:
    """Helm's own variables would point `lookup` at another cluster than the one that moorage uses."""
    return {name: value for name, value in os.environ.items() if not name.startswith("HELM_KUBE")}
