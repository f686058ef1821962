"""How results and warnings print."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence

from . import _native
from ._calls import Path
from ._errors import OmissionWarning

_MOST_LINES = 20


def printable(text: str | Path) -> str:
    """Text from a file, or a file's name, without control characters."""
    if isinstance(text, str):
        return _native.escape(text.encode("utf-8", "backslashreplace"))
    return _native.escape(os.fsencode(text))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def section(heading: str, items: Sequence[object]) -> str:
    """Lines to add to a report; empty if there are no items."""
    lines = [f"\n  {item}" for item in items[:_MOST_LINES]]
    if len(items) > _MOST_LINES:
        lines.append(f"\n  ... and {len(items) - _MOST_LINES:,} more")
    return (f"\n{heading}" if heading and items else "") + "".join(lines)


def warn_of(path: Path, heading: str, items: Sequence[object], depth: int = 1) -> None:
    """depth counts the frames of this package above this one."""
    if items:
        text = f"{printable(path)}: {heading}{section('', items)}"
        warnings.warn(text, OmissionWarning, stacklevel=2 + depth)
