"""The ``cachetool`` program: its commands, and how it ends on an error or a signal."""

import atexit
import gc
import os
import signal
import sys
from typing import NoReturn

from cache_tool import errors, progress
from cache_tool.artifacts.records import PACKAGES, refuse_shadowed
from cache_tool.cli.terminal import Display, tell
from cache_tool.errors import CachetoolError, is_full, is_out_of_memory
from cache_tool.system import process

_RESUME = "Finished work is kept: repeat the command to continue."


class _Signalled(BaseException):
    pass


def _stop(number: int, frame: object) -> NoReturn:
    raise _Signalled(number)


def main() -> None:
    # Importing torch makes many lasting objects. Searching them for garbage, then and at exit, takes a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    progress.listener, errors.flags, process.owned = Display(), True, True
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        for package in PACKAGES:
            refuse_shadowed(package)
        from cache_tool.cli.commands import app

        app(prog_name="cachetool")
    except _Signalled as stop:
        tell(f"Stopped by {signal.Signals(stop.args[0]).name}. {_RESUME}")
        os._exit(128 + stop.args[0])  # A thread may still be waiting for a lock, and would hold up sys.exit.
    except CachetoolError as error:
        _fail(str(error))
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        if is_full(error):
            _fail(f"The disk or your quota is full{where}. Free some space. {_RESUME}")
        _fail(f"{error.strerror or error}{where}.")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _fail(f"Out of memory. Use fewer --workers, or a smaller --batch (a base's is in `data add`). {_RESUME}")


def _fail(message: str) -> NoReturn:
    tell(f"Error: {message}")
    sys.exit(1)
