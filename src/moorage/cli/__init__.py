"""The command line: a thin front end over the public API."""

import gc
import io
import signal
import sys


def main() -> None:
    # A run builds millions of acyclic dicts and keeps most of them, so collecting at the usual pace only costs time.
    gc.set_threshold(1_000_000, 20, 20)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it as ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")

    from moorage.cli.app import run

    try:
        run()
    finally:
        gc.freeze()  # spares the interpreter's last collections
