"""Calling the extension so that Ctrl-C works."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

from . import _native
from ._errors import ArgumentError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeAlias, TypeVar

    T = TypeVar("T")

Path: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"

# Reading less than this is over before anyone could ask it to stop.
_QUICK_SIZE = 32 << 20


def _in_thread(call: Callable[[], T], stop: bytearray | None) -> T:
    """Python handles signals only on the main thread, between bytecodes, so that one just waits."""
    results: list[T] = []
    failures: list[BaseException] = []
    done = threading.Event()

    def work() -> None:
        try:
            results.append(call())
        except BaseException as failure:
            failures.append(failure)
        finally:
            done.set()

    thread = threading.Thread(target=work, daemon=True)
    try:
        thread.start()
        done.wait()
    except BaseException:
        if stop is not None and thread.ident is not None:
            stop[0] = 1
            done.wait()  # a save has yet to remove its temporary file
        raise
    if failures:
        raise failures.pop()
    return results.pop()


def stoppable(function: Callable[..., T], *args: Any, size: int = _QUICK_SIZE) -> T:
    """Calls a function whose first parameter is `stop`. size is how much it reads, if known."""
    stop = bytearray(1)
    if size < _QUICK_SIZE:
        return function(stop, *args)
    return _in_thread(lambda: function(stop, *args), stop)


def is_path(value: object) -> bool:
    return isinstance(value, (str, bytes, os.PathLike))


def encode(path: Path) -> bytes:
    if not is_path(path):
        raise ArgumentError(f"expected a path, not {type(path).__name__}")
    return os.fsencode(path)


def open_checkpoint(path: Path, member: str | None) -> _native.Checkpoint:
    """Opening cannot be stopped, but changes nothing, so Ctrl-C leaves it to end on its own."""
    name = encode(path)
    return _in_thread(lambda: _native.open(name, member), None)
