"""Saving."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _native
from ._calls import Path, encode, stoppable
from ._omissions import omissions
from ._pickling import as_checkpoint
from ._results import warn_of


def save(
    obj: Any,
    path: Path,
    *,
    format: str | None = None,
    max_shard_size: int = 0,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Saves anything that `torch.save` can. Whatever happens, path has the old file or the new.

    Safetensors and shards hold only the model's state dict, and a warning names the rest.

    Args:
        path: A name that ends in ".safetensors" means that format, and any other PyTorch's zip.
            One that ends in "/" is a folder.
        format: "zip", "legacy", "safetensors" or "dcp", whatever the name.
        max_shard_size: Write shards of at most this many bytes, and their index.
        metadata: Strings for a safetensors header.
    """
    name = encode(path)
    keeps_arrays = not (name.endswith((b".safetensors", b"/", b".json")) or max_shard_size)
    keeps_arrays = keeps_arrays if format is None else format in ("zip", "legacy") and keeps_arrays
    with as_checkpoint(obj, arrays_are_tensors=not keeps_arrays) as checkpoint:
        for key, text in (metadata or {}).items():
            _native.set_metadata(checkpoint, key, text)
        left_out = stoppable(_native.save, checkpoint, name, format, max_shard_size)
    warn_of(path, "its format cannot hold these, so they are left out", omissions(left_out))
