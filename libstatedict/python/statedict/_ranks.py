"""Comparing the replicas of a running job."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from . import _native
from ._calls import stoppable
from ._compare import Verdict, globs, opened
from ._errors import ArgumentError, Error
from ._frameworks import import_framework
from ._omissions import omissions
from ._results import counted


class Dispute(NamedTuple):
    """A path at which ranks disagree. `sides` has the ranks that agree, the largest side first."""

    path: str
    sides: list[list[int]]
    is_tie: bool

    @property
    def outliers(self) -> list[int]:
        """Without a majority, no rank is cleared."""
        return sorted(rank for side in self.sides[not self.is_tie :] for rank in side)

    def __str__(self) -> str:
        shown = " against ".join(map(_ranks_text, self.sides[:4]))
        return f"{self.path}: {shown}{' and more' * (len(self.sides) > 4)}"


def _ranks_text(ranks: list[int]) -> str:
    if len(ranks) > 8:
        return counted(len(ranks), "rank")
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"


class RankComparison(Verdict):
    """The result of `compare_ranks`, the same on every rank.

    Attributes:
        outliers: The global ranks that are outvoted somewhere, or take part in a tie.
        disputes: The paths at which ranks disagree.
    """

    def __init__(self, ranks: list[int], fingerprints: list[bytes]) -> None:
        tensors, excused, disputes, rest = _native.vote(fingerprints)
        super().__init__(not disputes, tensors, excused, omissions(rest))
        self.ranks = ranks
        self.disputes = []
        for path, is_tie, side_of in disputes:
            sides: list[list[int]] = [[] for _ in range(max(side_of) + 1)]
            for rank, side in zip(ranks, side_of):
                if side >= 0:
                    sides[side].append(rank)
            self.disputes.append(Dispute(path, sides, is_tie))
        self.outliers = sorted({rank for dispute in self.disputes for rank in dispute.outliers})

    def __repr__(self) -> str:
        if self.equal:
            return self._report(f"equal on {counted(len(self.ranks), 'rank')}", [])
        has_tie = any(dispute.is_tie for dispute in self.disputes)
        verdict = "different, without a majority among" if has_tie else "different on"
        return self._report(f"{verdict} {_ranks_text(self.outliers)}", self.disputes)


def _gather(data: bytes, group: Any) -> list[bytes]:
    """As tensors, since all_gather_object() would unpickle what other hosts send."""
    torch = import_framework("torch")
    backend = str(torch.distributed.get_backend(group))
    on_host = any(name in backend for name in ("gloo", "mpi"))
    device = "cpu" if on_host else "xpu" if "xccl" in backend else "cuda"

    def gather(own: Any) -> list[Any]:
        own = own.to(device)
        parts = [torch.empty_like(own) for _ in range(torch.distributed.get_world_size(group))]
        torch.distributed.all_gather(parts, own, group)
        return parts

    sizes = [int(size) for size in gather(torch.tensor([len(data)]))]
    padded = bytearray(data.ljust(max(sizes) + 1, b"\0"))
    results = []
    for part, size in zip(gather(torch.frombuffer(padded, dtype=torch.uint8)), sizes):
        torch.frombuffer(padded, dtype=torch.uint8).copy_(part)
        results.append(bytes(padded[:size]))
    return results


def compare_ranks(
    model: Any, group: Any = None, *, ignore: str | Iterable[str] = (), replicas: bool = True
) -> RankComparison:
    """Checks that all ranks of a process group hold the same model. All of them must call it.

    Only hashes are sent. If one rank fails, all raise.

    Args:
        model: A module, or any state, such as {"model": ..., "optimizer": ...} of state dicts.
        ignore: Shell patterns for keys or paths to leave out.
        replicas: Let BatchNorm's running statistics and each rank's own slices differ.
    """
    distributed = import_framework("torch").distributed
    if not distributed.is_available() or not distributed.is_initialized():
        raise ArgumentError(
            "there is no process group",
            "Call it inside a running job. To compare saved files, use statedict.diff().",
        )
    ranks = distributed.get_process_group_ranks(group or distributed.group.WORLD)
    own, failure = b"", None
    try:
        with opened(model) as checkpoint:
            settings = (None, None, 0.0, 0.0, False, False, replicas, globs(ignore), False)
            own = stoppable(_native.fingerprint, checkpoint, settings)
    except Exception as caught:  # the others are waiting for this rank
        failure = caught
    fingerprints = _gather(own, group)
    if failure:
        raise failure
    if failed := [rank for rank, data in zip(ranks, fingerprints) if not data]:
        raise Error(f"{_ranks_text(failed)} could not hash the model", "Their errors say why.")
    return RankComparison(ranks, fingerprints)
