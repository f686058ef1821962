"""Opening a checkpoint for its model's weights."""

from __future__ import annotations

from . import _native
from ._calls import Path, open_checkpoint
from ._results import warn_of


def warn_of_unread(path: Path, checkpoint: _native.Checkpoint, depth: int) -> None:
    """Other files of a folder, such as the optimizer's, are no surprise."""
    unread = [part for part in _native.about(checkpoint)[1] if part[2] and not part[3]]
    if unread:
        from ._omissions import omissions

        heading = "it holds more than this; pass member= for another"
        warn_of(path, heading, omissions(unread), depth + 1)


def open_weights(
    path: Path, select: str | None, member: str | None, check: bool
) -> _native.Checkpoint:
    """A checkpoint whose root is the whole model's state dict."""
    checkpoint = open_checkpoint(path, member)
    if check:
        _native.check_visible(checkpoint)
    _native.keep_weights(checkpoint, select)
    _native.guard_whole(checkpoint)
    warn_of_unread(path, checkpoint, 2)
    return checkpoint
