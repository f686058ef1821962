"""Turns Python's objects into a checkpoint of the library, without copying tensor data.

Python's pickler describes them as it does for torch.save, so any object will do.
"""

from __future__ import annotations

import io
import pickle
import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import _native
from ._errors import ArgumentError, Error, UnsupportedError
from ._lazy import LazyTensor, Weights
from ._object import Object
from ._results import printable

_BUILT_IN = frozenset([type(None), bool, int, float, str, bytes, tuple, list, dict])


class _Named:
    """A global that is not imported. The pickler wants a callee to be callable."""

    def __init__(self, module: str, name: str) -> None:
        self.names = (module, name)

    def __call__(self) -> None:
        raise TypeError("it is only a name")


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, arrays_are_tensors: bool) -> None:
        super().__init__(file, protocol=2)
        self.externals: list[_native.External] = []
        self.failures: list[BaseException] = []
        self._positions: dict[object, int] = {}
        self._synchronized: set[object] = set()
        self._alive: list[object] = []
        self._torch = sys.modules.get("torch")
        self._numpy = sys.modules.get("numpy") if arrays_are_tensors else None

    def persistent_id(self, value: Any) -> int | None:
        kind = type(value)
        if kind in _BUILT_IN:
            return None
        key: object = id(value)
        if kind is Object and value.args is None:
            value = _Named(*value._made[0])
        if type(value) is _Named:
            key = value.names
            return self._add(key, value, lambda: value.names)
        if kind is LazyTensor:
            return self._add(key, value, lambda: value._tensor)
        if self._numpy and kind is self._numpy.ndarray and value.dtype.kind not in "OSUMm":
            if not value.dtype.names:
                return self._add(key, value, lambda: self._array(value))
        if self._torch and isinstance(value, self._torch.UntypedStorage):
            return self._storage(value, None)
        if self._torch and isinstance(value, self._torch.TypedStorage):
            return self._storage(value._untyped_storage, str(value.dtype).rpartition(".")[2])
        return None

    def _add(self, key: object, value: object, describe: Any) -> int:
        if key not in self._positions:
            self._positions[key] = len(self.externals)
            self.externals.append(describe())
            self._alive.append(value)
        return self._positions[key]

    def _array(self, array: Any) -> _native.External:
        assert self._numpy
        plain = self._numpy.asarray(array, array.dtype.newbyteorder("="), "C")
        return (plain.ctypes.data, plain.nbytes, "cpu", plain.dtype.name, plain, plain.shape)

    def _storage(self, storage: Any, dtype: str | None) -> int:
        def describe() -> _native.External:
            on_host = storage.device.type == "cpu"
            source = storage.data_ptr() if on_host else self._producer(storage)
            return (source, storage.nbytes(), str(storage.device), dtype, storage)

        # Within a file, a storage has one class, but bytes go by two.
        return self._add((storage._cdata, dtype or "uint8"), storage, describe)

    def _producer(self, storage: Any) -> _native.Source:
        """Brings a device's bytes to the host a block at a time."""
        torch = self._torch
        assert torch
        device, failures = storage.device, self.failures
        backend = getattr(torch, device.type, None)
        # The library's threads use other streams than the caller's.
        if device not in self._synchronized and hasattr(backend, "device_count") and backend:
            self._synchronized.add(device)
            backend.synchronize(*[device] * (device.type != "mps"))
        flat = torch.empty(0, dtype=torch.uint8, device=device).set_(storage)

        def produce(offset: int, buffer: memoryview) -> None:
            try:
                block = flat[offset : offset + len(buffer)]
                torch.frombuffer(buffer, dtype=torch.uint8).copy_(block)
            except BaseException as failure:
                failures.append(failure)
                raise

        return produce

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Weights:
            return OrderedDict, (), None, None, iter(value.items())
        if type(value) is not Object:
            return NotImplemented
        made_by, is_new = value._made
        callee = _Named(*made_by) if len(made_by) == 2 else made_by[0]
        args = value.args or ()
        if value.kwargs or value.later:
            raise UnsupportedError(
                f"cannot save a {printable(value.class_name)}, which is made in several steps",
                "Remove it first, or edit the file with the tools, which keep it.",
            )
        if is_new:
            callee, args = _Named("copyreg", "__newobj__"), (callee, *args)
        elif type(callee) is not _Named:
            callee, args = _Named("operator", "call"), (callee, *args)
        return callee, args, value.state, iter(value.elements), iter(value.entries.items())


@contextmanager
def as_checkpoint(value: Any, arrays_are_tensors: bool) -> Iterator[_native.Checkpoint]:
    """The tensors must not change while the checkpoint is in use."""
    file = io.BytesIO()
    pickler = _Pickler(file, arrays_are_tensors)
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError, AttributeError) as failure:
        raise ArgumentError(f"cannot pickle the object: {failure}") from failure
    try:
        yield _native.build(file.getvalue(), pickler.externals)
    except Error as failure:
        raise failure from (pickler.failures[0] if pickler.failures else failure.__cause__)


def state_of(value: Any) -> Any:
    """A module stands for its state dict."""
    torch = sys.modules.get("torch")
    return value.state_dict() if torch and isinstance(value, torch.nn.Module) else value
