"""Comparing two checkpoints, state dicts or modules."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from . import _native
from ._calls import Path, encode, is_path, open_checkpoint, stoppable
from ._omissions import Omission, omissions
from ._pickling import as_checkpoint, state_of
from ._results import counted, section

_KINDS = ("", "value", "shape", "dtype", "only_in_a", "only_in_b", "prefix")
_VERDICTS = (
    "equal",
    "different",
    "different in their keys' prefixes alone",
    "different in BatchNorm's running statistics alone, as is normal between ranks",
    "different: a has buffers, but no parameters",
    "different: b has buffers, but no parameters",
    "different, with no tensor under the same path; select= can name the state dict",
    "different, but only in values that are not tensors",
)


class Difference(NamedTuple):
    """`a` and `b` describe the two sides. The numbers are those of `sd-diff --json`."""

    path: str
    kind: str
    a: str | None
    b: str | None
    elements: int
    max_abs: float
    max_rel: float
    remark: str | None
    rel_l2: float
    cosine: float

    def __str__(self) -> str:
        if self.a is None or self.b is None:
            text = f"only in {self.kind[-1]}: {self.a or self.b}"
        elif self.kind == "value" and (self.a == self.b or not math.isnan(self.rel_l2)):
            text = f"{counted(self.elements, 'element')} of {self.a}" if self.elements else "values"
            text += "" if math.isnan(self.max_abs) else f", by up to {self.max_abs:.3g}"
            text += "" if math.isnan(self.rel_l2) else f", rel L2 {self.rel_l2:.3g}"
        else:
            text = f"{self.a or 'none'} against {self.b or 'none'}"
        return f"{self.path or 'the top level'}: {text}{f' ({self.remark})' if self.remark else ''}"


class Layer(NamedTuple):
    """`rel_l2` is over its floating-point tensors that differ, as one vector."""

    name: str
    tensors: int
    changed_tensors: int
    rel_l2: float


class Verdict:
    """Whether inputs are equal. It is neither true nor false, so that no test passes by mistake.

    Attributes:
        tensors: How many were compared.
        excused: How many of BatchNorm's statistics were allowed to differ.
        not_checked: The parts that the verdict does not cover.
    """

    def __init__(self, equal: bool, tensors: int, excused: int, rest: list[Omission]) -> None:
        self.equal = equal
        self.tensors = tensors
        self.excused = excused
        self.not_checked = rest

    def __bool__(self) -> bool:
        raise TypeError("ask for .equal")

    def _report(self, verdict: str, details: list[Any]) -> str:
        excused = f", but for {counted(self.excused, 'BatchNorm statistic')}" * bool(self.excused)
        return (
            f"{verdict} ({counted(self.tensors, 'tensor')} compared{excused})"
            + section("", details)
            + section("Not checked:", self.not_checked)
        )


class Diff(Verdict):
    """The result of `diff`.

    Attributes:
        differences: Worst first; floating-point tensors go by their relative distance.
        layers: How far each layer has moved, if the values of any tensor differ.
        unchanged: The keys that then did not move at all, folded as in "layers.{0..7}.*".
    """

    def __init__(self, found: Any, unread: list[Omission]) -> None:
        self._verdict, tensors, excused, differences, rest, layers, unchanged = found
        super().__init__(not differences, tensors, excused, unread + omissions(rest))
        self.differences = [
            Difference(path, _KINDS[kind], *numbers) for path, kind, *numbers in differences
        ]
        self.layers = [Layer(*fields) for fields in layers]
        self.unchanged: list[str] = [name for name, *_ in unchanged]

    def __repr__(self) -> str:
        report = self._report(_VERDICTS[self._verdict], self.differences)
        return report + section("Unchanged:", self.unchanged)


@contextmanager
def opened(value: Any, arrays_are_tensors: bool = True) -> Iterator[_native.Checkpoint]:
    if is_path(value):
        yield open_checkpoint(value, None)
    else:
        with as_checkpoint(state_of(value), arrays_are_tensors) as checkpoint:
            yield checkpoint


def globs(patterns: str | Iterable[str]) -> list[bytes]:
    return [pattern.encode() for pattern in ([patterns] if isinstance(patterns, str) else patterns)]


def diff(
    a: Any,
    b: Any,
    select: str | None = None,
    *,
    select_b: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    ignore: str | Iterable[str] = (),
    ignore_prefix: bool = False,
    replicas: bool = False,
    across_dtypes: bool = False,
    html: Path | None = None,
) -> Diff:
    """Compares two paths, state dicts or modules, bit for bit unless there is a tolerance.

    Args:
        select: Compare only this part. An input that lacks it is used whole, if the other has it.
        select_b: The part of b, where select is then that of a alone.
        rtol, atol: As for `torch.allclose`.
        ignore: Shell patterns for keys or paths to leave out.
        ignore_prefix: Let keys differ by wrappers such as "module.".
        replicas: Let BatchNorm's running statistics differ.
        across_dtypes: Compare floating-point tensors of different dtypes by value.
        html: Also write a page there, with a heat map of what changed.
    """
    # In a file, arrays stay arrays, so they must here too unless they are all there is.
    flat = [not is_path(side) and _has_only_arrays(side) for side in (a, b)]
    with opened(a, flat[0]) as first, opened(b, flat[1]) as second:
        if select_b is None:
            has = [_native.has_part(side, select) for side in (first, second)]
            select, select_b = (select if found or not any(has) else None for found in has)
        tolerance = (rtol or 0.0, atol or 0.0, rtol is not None or atol is not None)
        leniency = (ignore_prefix, replicas, globs(ignore), across_dtypes)
        settings = (select, select_b, *tolerance, *leniency)
        page = None if html is None else encode(html)
        unread = omissions(_native.about(first)[1], ", in a")
        unread += omissions(_native.about(second)[1], ", in b")
        return Diff(stoppable(_native.diff, first, second, settings, page), unread)


def _has_only_arrays(value: Any) -> bool:
    return isinstance(value, dict) and all(type(x).__name__ == "ndarray" for x in value.values())
