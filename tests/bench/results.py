"""Measured rows, judged against their goals."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

from inputs import INPUTS
from measure import Figures
from rows import CLONE_SPACE_GOAL, LARGE, MEMORY_GOAL, ROWS, Peer, Row


@dataclass
class Result:
    row_name: str
    input: str
    cache: str
    repeats: int
    figures: dict[str, Figures] = field(default_factory=dict)  # by the command's label
    skipped: str = ""

    @property
    def row(self) -> Row:
        return next(row for row in ROWS if row.name == self.row_name)

    @property
    def place(self) -> tuple[int, bool, int]:
        return list(INPUTS).index(self.input), self.cache != "warm", ROWS.index(self.row)

    @property
    def ours(self) -> Figures:
        return self.figures[self.row.ours.label]

    @property
    def peers(self) -> list[tuple[Peer, Figures]]:
        measured = [peer for peer in self.row.peers if peer.command.label in self.figures]
        return [(peer, self.figures[peer.command.label]) for peer in measured]

    @property
    def own_seconds(self) -> float:
        """For the Python package, without importing PyTorch."""
        return self.ours.without_import or self.ours.seconds

    def ratio(self, peer: Peer) -> float:
        """Our time as a multiple of the peer's."""
        theirs = self.figures[peer.command.label]
        if peer.by_cpu:
            return self.ours.cpu_seconds / theirs.cpu_seconds
        if peer.without_import:
            return self.own_seconds / (theirs.without_import or theirs.seconds)
        return self.ours.seconds / theirs.seconds

    def meets(self, peer: Peer) -> bool:
        return peer.goal is None or self.ratio(peer) <= peer.goal

    @property
    def meets_time(self) -> bool:
        return self.row.most_seconds is None or self.ours.seconds <= self.row.most_seconds

    @property
    def memory_goal(self) -> float:
        streams = self.input in LARGE and not self.row.ours.is_python
        return self.row.most_memory or (MEMORY_GOAL if streams else math.inf)

    @property
    def meets_memory(self) -> bool:
        return self.ours.peak_memory <= self.memory_goal

    @property
    def space_share(self) -> float:
        return self.ours.new_space / INPUTS[self.input].size

    @property
    def meets_space(self) -> bool:
        return not self.row.file_system or self.space_share < CLONE_SPACE_GOAL

    @property
    def misses(self) -> bool:
        if self.skipped:
            return False
        times = all(self.meets(peer) for peer, _ in self.peers)
        return not (times and self.meets_time and self.meets_memory and self.meets_space)


def merged(old: list[Result], new: list[Result]) -> list[Result]:
    by_place = {result.place: result for result in old + new}
    return [by_place[place] for place in sorted(by_place)]


def store(results: list[Result], path: Path) -> None:
    path.write_text(json.dumps([asdict(result) for result in results], indent=1))


def fetch(path: Path) -> list[Result]:
    results = []
    for fields in json.loads(path.read_text()):
        fields["figures"] = {label: Figures(**f) for label, f in fields["figures"].items()}
        results.append(Result(**fields))
    return results
