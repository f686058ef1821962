"""A model's weights as a mapping that reads a tensor only when it is used."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping

from . import _native
from ._calls import Path
from ._errors import ArgumentError
from ._frameworks import Exported, import_framework
from ._results import counted, printable, section
from ._weights import open_weights

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class LazyTensor(Exported):
    """A tensor that is still in its file. `torch.from_dlpack` and `numpy.asarray` read it.

    Indexing and `astype` give other lazy tensors. All of them outlive their `Weights`.
    """

    @property
    def dtype(self) -> str:
        """PyTorch's name for it, such as "bfloat16"."""
        return _native.describe(self._tensor)[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return _native.describe(self._tensor)[1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def astype(self, dtype: object) -> LazyTensor:
        """Converts to float16, bfloat16, float32 or float64 as it is read."""
        name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
        return LazyTensor(_native.cast(self._tensor, name), self._check)

    def __getitem__(self, key: Any) -> LazyTensor:
        """Takes integers, slices with a positive step, and one `...`."""
        shape, tensor = self.shape, self._tensor
        keys = list(key) if isinstance(key, tuple) else [key]
        for at in [at for at, part in enumerate(keys) if part is Ellipsis][:1]:
            keys[at : at + 1] = [slice(None)] * (len(shape) - len(keys) + 1)
        if len(keys) > len(shape):
            raise IndexError(f"too many indices for a tensor of shape {list(shape)}")
        for dim in reversed(range(len(keys))):
            if isinstance(keys[dim], slice):
                chosen = range(shape[dim])[keys[dim]]
                if chosen.step < 0:
                    raise ArgumentError("a slice's step must be positive")
                tensor = _native.slice(tensor, dim, chosen.start, len(chosen), chosen.step)
            else:
                index = operator.index(keys[dim])
                if not -shape[dim] <= index < shape[dim]:
                    raise IndexError(f"dimension {dim} of {list(shape)} has no index {index}")
                tensor = _native.slice(tensor, dim, index % shape[dim])
        return LazyTensor(tensor, self._check)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        numpy = import_framework("numpy")
        return numpy.asarray(numpy.from_dlpack(self), dtype)

    def values_text(self) -> str:
        """What `print` shows of such a tensor in PyTorch, which this does not need."""
        return _native.values_text(self._tensor)

    def __repr__(self) -> str:
        return f"<LazyTensor {self.dtype} {list(self.shape)}>"


class Weights(Mapping[str, LazyTensor]):
    """The tensors of a model's state dict. `metadata` has the strings of a safetensors header."""

    def __init__(self, path: Path, checkpoint: _native.Checkpoint, check: bool) -> None:
        self._name = printable(path)
        self._check = check
        self._open: dict[str, _native.Tensor] | None = dict(_native.root_tensors(checkpoint))
        self.format, _, metadata = _native.about(checkpoint)
        self.metadata = dict(metadata)

    @property
    def _tensors(self) -> dict[str, _native.Tensor]:
        if self._open is None:
            raise ArgumentError(f"{self._name}: is closed")
        return self._open

    def __getitem__(self, key: str) -> LazyTensor:
        return LazyTensor(self._tensors[key], self._check)

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def close(self) -> None:
        """The file stays open while any tensor that was taken from it lives."""
        self._open = None

    def __enter__(self) -> Weights:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._open is None:
            return f"{self._name}: closed"
        elements = sum(math.prod(tensor.shape) for tensor in self.values())
        lines = [f"{printable(key)}  {t.dtype} {list(t.shape)}" for key, t in self.items()]
        totals = f"{counted(len(self), 'tensor')}, {counted(elements, 'element')}"
        return f"{self._name}: {totals}{section('', lines)}"


def open(
    path: Path, select: str | None = None, *, check: bool = True, member: str | None = None
) -> Weights:
    """Opens the state dict that `load_weights` would give, and reads none of its tensors.

    With `check`, a storage's CRC is checked when a part of it is first used.
    """
    return Weights(path, open_weights(path, select, member, check), check)
