"""Loading a whole checkpoint, or its model's state dict."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _native
from ._calls import Path, open_checkpoint, stoppable
from ._errors import ConflictError, Error, FormatError, OutOfMemoryError
from ._frameworks import import_framework, tensors_for
from ._results import printable, warn_of
from ._values import Maker
from ._weights import open_weights, warn_of_unread


def _load_onto_gpu(checkpoint: _native.Checkpoint, select: str | None, map_location: Any) -> bool:
    """False if PyTorch has to do the copying."""
    if map_location is None or isinstance(map_location, Mapping) or callable(map_location):
        return False
    torch = import_framework("torch")
    if not str(map_location).startswith("cuda") or not torch.cuda.is_available():
        return False
    index = torch.device(map_location).index
    index = torch.cuda.current_device() if index is None else index
    if index >= _native.count_gpus():
        return False
    try:
        stoppable(_native.load_onto, checkpoint, select, f"cuda:{index}")
    except OutOfMemoryError:  # PyTorch may have room in its cache
        return False
    return True


def convert(
    path: Path,
    checkpoint: _native.Checkpoint,
    select: str | None = None,
    map_location: Any = "cpu",
    framework: str = "torch",
    check: bool = True,
    mmap: bool = False,
) -> Any:
    on_gpu = framework == "torch" and check and _load_onto_gpu(checkpoint, select, map_location)
    tensors = tensors_for(framework, checkpoint, check, mmap or on_gpu, map_location)
    maker = Maker(tensors)
    name = printable(path)
    try:
        value = _native.convert(checkpoint, select, maker)
    except Error as failure:
        if not failure.message.startswith(name):
            failure.message = f"{name}: {failure.message}"
        raise
    except (TypeError, ValueError, AttributeError, OverflowError) as failure:
        raise FormatError(f"{name}: its pickle makes no sense: {failure}") from failure
    tensors.finish()
    if maker.met_model or _native.about(checkpoint)[0] == "torchscript":
        others = _native.other_tensors(checkpoint, select)
        warn_of(path, "a whole model loads as its state dict, which lacks these", others, 2)
    return value


def load(
    path: Path,
    map_location: Any = "cpu",
    select: str | None = None,
    framework: str = "torch",
    *,
    check: bool = True,
    mmap: bool = False,
    member: str | None = None,
) -> Any:
    """Gives what `torch.load` gives, and runs none of the file's code.

    An object of an unknown class becomes an `Object`, and a whole pickled model its state dict.

    Args:
        path: A file, or a folder of shards or ranks.
        map_location: As for `torch.load`. None keeps the saved devices.
        select: Load only this part, such as "state_dict" or "models/0".
        framework: "torch" or "numpy".
        check: Check the CRC of all that is loaded.
        mmap: Leave tensors in the file where its layout allows. Writes to them do not reach it,
            but it must not be overwritten while they are in use.
        member: One of several checkpoints in an archive, folder or file.
    """
    checkpoint = open_checkpoint(path, member)
    if check:
        _native.check_visible(checkpoint)
    value = convert(path, checkpoint, select, map_location, framework, check, mmap)
    warn_of_unread(path, checkpoint, 1)
    try:
        _native.guard_whole(checkpoint)
    except ConflictError as part:
        warn_of(path, "this is not all of the model", [part.message, part.advice])
    return value


def load_weights(
    path: Path,
    map_location: Any = "cpu",
    select: str | None = None,
    framework: str = "torch",
    *,
    check: bool = True,
    mmap: bool = False,
    member: str | None = None,
) -> dict[str, Any]:
    """Gives the model's state dict, wherever the file keeps it. The arguments are those of `load`.

    It raises `AmbiguousError` if there are several, and `ConflictError` if it would lack weights.
    """
    checkpoint = open_weights(path, select, member, check)
    weights: dict[str, Any] = convert(path, checkpoint, None, map_location, framework, check, mmap)
    return weights
