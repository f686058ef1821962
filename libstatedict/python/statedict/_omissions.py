"""How a result names what it does not cover."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from . import _native


class Omission(NamedTuple):
    """A part that a result does not cover: its path or file, and what it is."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}" if self.name else self.reason


def omissions(found: Iterable[_native.Omitted], place: str = "") -> list[Omission]:
    return [Omission(name, reason + place) for name, reason, _, _ in found]
