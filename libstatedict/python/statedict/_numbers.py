"""Statistics of a checkpoint's tensors, and the tree of its modules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from . import _native
from ._calls import Path, encode, stoppable
from ._compare import opened
from ._errors import ArgumentError
from ._omissions import Omission, omissions
from ._results import counted, section


class TensorStats(NamedTuple):
    """The fields of `sd-load --stats --json`, with NaN in place of null."""

    min: float
    max: float
    mean: float
    std: float
    l2: float
    zeros: int
    nan: int
    inf: int
    histogram: list[int]
    concerns: list[str]

    def __str__(self) -> str:
        return f"{self.min:.4g} to {self.max:.4g}, mean {self.mean:.4g}, std {self.std:.4g}"


class Stats(Mapping[str, TensorStats]):
    """The result of `stats`, by each tensor's path.

    Attributes:
        concerns: What looks wrong, such as {"fc.weight": ["NaN"]}.
        not_checked: The parts that were not measured.
    """

    def __init__(self, found: list[tuple[str, Any]], unread: list[Omission]) -> None:
        self._stats: dict[str, TensorStats] = {}
        self.not_checked = unread
        for path, fields in found:
            if not fields:
                self.not_checked.append(Omission(path, "it has no numbers"))
            elif path in self._stats:
                self.not_checked.append(Omission(path, "an earlier path is spelled the same"))
            else:
                self._stats[path] = TensorStats(*fields)
        self.concerns = {path: own.concerns for path, own in self.items() if own.concerns}

    def __getitem__(self, path: str) -> TensorStats:
        return self._stats[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stats)

    def __len__(self) -> int:
        return len(self._stats)

    def __repr__(self) -> str:
        concerns = [f"{path}: {', '.join(texts)}" for path, texts in self.concerns.items()]
        return (
            f"{counted(len(self), 'tensor')} measured"
            + section("", [f"{path}: {own}" for path, own in self.items()])
            + section("Look at these:", concerns)
            + section("Not checked:", self.not_checked)
        )


def stats(source: Any, select: str | None = None, *, html: Path | None = None) -> Stats:
    """Measures every tensor of a path, state dict or module, in one pass and in little memory.

    Args:
        html: Also write a page there, with the tree and the histograms.
    """
    with opened(source) as checkpoint:
        page = None if html is None else encode(html)
        found = stoppable(_native.measure, checkpoint, select, page)
        return Stats(found, omissions(_native.about(checkpoint)[1]))


class Branch(NamedTuple):
    """It stands for `repeats` modules or tensors, and its sums are those of one."""

    name: str
    depth: int
    repeats: int
    description: str | None  # of a tensor
    tensors: int
    elements: int
    bytes: int
    tied_elements: int

    def __str__(self) -> str:
        times = f"{self.repeats:,} x " * (self.repeats > 1)
        what = self.description or counted(self.tensors, "tensor")
        elements = counted(self.repeats * self.elements, "element")
        return f"{'  ' * self.depth}{self.name}: {times}{what}, {elements}"


class Tree:
    """The result of `tree`: its `branches`, each before its members, and their `total`."""

    def __init__(self, found: list[Any]) -> None:
        self.total, *self.branches = (Branch(*fields) for fields in found)

    def __repr__(self) -> str:
        return "\n".join(map(str, [*self.branches, self.total._replace(name="Total")]))


def tree(source: Any, select: str | None = None, *, depth: int = 0) -> Tree:
    """The modules of a path, state dict or module, with repeated layers folded.

    Args:
        depth: The most levels to give; 0 means all.
    """
    if depth < 0:
        raise ArgumentError("depth must not be negative")
    with opened(source) as checkpoint:
        return Tree(_native.tree(checkpoint, select, depth))
