"""One command in a process of its own, so that it can be killed."""

import multiprocessing
from contextlib import suppress

import moorage

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["moorage.api", "tests.soak.actor"])


def start(command, name, *args, **options):
    """A process that exits with 0 unless the command raises something other than a MoorageError."""
    process = _processes.Process(target=_act, args=(command, name, args, options))
    process.start()
    return process


def _act(command, name, args, options):
    if command == "apply":
        args = [moorage.Manifest(*args)]
    with suppress(moorage.MoorageError):
        getattr(moorage, command)(name, *args, **options)
