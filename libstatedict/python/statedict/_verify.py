"""Looking for damage."""

from __future__ import annotations

import os
from typing import NamedTuple

from . import _native
from ._calls import Path, encode, stoppable
from ._errors import FormatError, UnsupportedError
from ._omissions import Omission, omissions
from ._results import counted, printable, section

_KINDS = ("", "structure", "lost", "doubtful", "filled", "nonfinite", "remark")


class Finding(NamedTuple):
    """`member` is empty for the checkpoint that `load` opens, and `path` for a file as a whole."""

    member: str
    path: str
    kind: str
    reason: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.member, self.path, self.reason)))


class Verification:
    """The result of `verify`, which is true if `ok` is.

    Attributes:
        damaged, remarks: The findings that prove damage, and those that are merely unusual.
        storages, unchecked: How many were read, and how many of those have no checksum.
        not_checked: The parts that the verdict does not cover.
    """

    def __init__(self, path: Path) -> None:
        self._name = printable(path)
        self.ok = True
        self.checkpoints = self.storages = self.unchecked = 0
        self.damaged: list[Finding] = []
        self.remarks: list[Finding] = []
        self.not_checked: list[Omission] = []

    def __bool__(self) -> bool:
        return self.ok

    def _add_damage(self, member: str, reason: str) -> None:
        self.ok = False
        self.damaged.append(Finding(member, "", "lost", reason))

    def _check(
        self, label: str, path: bytes, member: str | None, finite: bool, listed: set[str]
    ) -> None:
        found = stoppable(_native.diagnose, path, member, finite)
        sound, storages, unchecked, findings, rest = found
        self.ok &= sound
        self.checkpoints += 1
        self.storages += storages
        self.unchecked += unchecked
        for where, kind, reason in findings:
            finding = Finding(label, where, _KINDS[kind], reason)
            (self.remarks if finding.kind == "remark" else self.damaged).append(finding)
        self.not_checked += [part for part in omissions(rest) if part.name not in listed]

    def __repr__(self) -> str:
        read = f"{counted(self.checkpoints, 'checkpoint')}, {counted(self.storages, 'storage')}"
        read += f", of which {self.unchecked:,} have no checksum" * bool(self.unchecked)
        return (
            f"{self._name}: {'no damage found' if self.ok else 'damaged'} ({read})"
            + section("", self.damaged)
            + section("Remarks:", self.remarks)
            + section("Not checked:", self.not_checked)
        )


def verify(path: Path, *, finite: bool = False, member: str | None = None) -> Verification:
    """Checks the structure and every checksum of each checkpoint in a file, archive or folder.

    Finding damage is no error. With `finite`, NaN and infinity count as damage.
    """
    name, result = encode(path), Verification(path)
    can_reread = os.path.isfile(name) or os.path.isdir(name)  # a search would use up a pipe
    members = _native.members(name) if member is None and can_reread else []
    listed = {printable(text) for entry in members for text in (entry[0], entry[4] or "")}
    if all(what for _, what, *_ in members):
        result._check("", name, member, finite, listed)
    for label, what, is_usual, file, name_in_file, matches in members:
        label = printable(label)
        if is_usual:
            result._check("", name, None, finite, listed)
        elif matches is False:
            result._add_damage(label, "it does not match its checksum")
        elif what and matches is None:
            result.not_checked.append(Omission(label, printable(what)))
        elif not what:
            try:
                result._check(label, os.fsencode(file), name_in_file, finite, listed)
            except UnsupportedError as failure:
                result.not_checked.append(Omission(label, failure.message))
            except FormatError as failure:
                result._add_damage(label, failure.message)
    if result.ok and not result.checkpoints:
        raise UnsupportedError(f"{printable(path)}: none of its checkpoints can be checked")
    return result
