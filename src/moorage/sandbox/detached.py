"""The user's one long-lived sandbox, behind `moorage sandbox`.

Its supervisor takes orders from a named pipe, and is the pipe's only reader. So the pipe tells whether it is alive,
whatever a crash or a reboot left behind, and no process id is ever stored or signalled.
"""

import errno
import os
import shutil
import time

from filelock import FileLock
from platformdirs import user_state_path

from moorage.errors import ClusterError, InputError
from moorage.sandbox import launch, programs
from moorage.sandbox.supervisor import STOP

STOP_LIMIT = 30  # seconds

_FOLDER = user_state_path("moorage", ensure_exists=True) / "sandbox"
KUBECONFIG = _FOLDER / launch.KUBECONFIG
_PIPE = _FOLDER.with_suffix(".orders")
_LOCK = FileLock(_FOLDER.with_suffix(".lock"))


def up(version: str | None, *, permissive: bool = False) -> bool:
    """Starts the sandbox unless it is running, and says whether it did."""
    with _LOCK:
        if _tell(""):
            return False
        found = programs.find(version, controllers=True)
        _clear()
        _FOLDER.mkdir(mode=0o700)
        os.mkfifo(_PIPE, 0o600)
        orders = os.open(_PIPE, os.O_RDWR)  # as a writer too, the supervisor never sees the input end
        try:
            launch.launch(_FOLDER, found, orders=orders, permissive=permissive)
        finally:
            os.close(orders)
        return True


def require_running() -> None:
    with _LOCK:
        if not _tell(""):
            raise InputError("no sandbox is running; start one with `moorage sandbox up`")


def pretended() -> list[str] | None:
    """What the sandbox has pretended. None if it is strict, or if there is none."""
    return launch.pretended(_FOLDER)


def down() -> bool:
    """Ends the sandbox and removes its data, and says whether it was running."""
    with _LOCK:
        was_running = _tell(STOP)
        deadline = time.monotonic() + STOP_LIMIT
        while _tell(""):
            if time.monotonic() > deadline:
                raise ClusterError(f"the sandbox has not stopped after {STOP_LIMIT} s; its logs are in {_FOLDER}")
            time.sleep(0.02)
        _clear()
        return was_running


def _tell(order: str) -> bool:
    """Whether a supervisor was there to be told."""
    try:
        pipe = os.open(_PIPE, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENXIO):
            return False
        raise
    with os.fdopen(pipe, "w") as orders:
        orders.write(order)
    return True


def _clear() -> None:
    shutil.rmtree(_FOLDER, ignore_errors=True)
    _PIPE.unlink(missing_ok=True)
