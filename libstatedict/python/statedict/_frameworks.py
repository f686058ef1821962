"""Makes torch's or numpy's tensors for a checkpoint, with their strides and shared storages."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable, Mapping

from . import _native
from ._calls import stoppable
from ._errors import ArgumentError, DeviceError, FormatError, UnsupportedError
from ._results import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FILLS_STORAGE, REQUIRES_GRAD, PARAMETER, CONJ, NEG = 1, 2, 4, 8, 16
_CPU, _CUDA = 1, 2  # in DLPack


class Exported:
    """A tensor of the library, for any from_dlpack()."""

    def __init__(self, tensor: _native.Tensor, check: bool) -> None:
        self._tensor = tensor
        self._check = check

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = _native.gpu_of(self._tensor)
        return (_CPU, 0) if gpu < 0 else (_CUDA, gpu)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Each result can be written to alone, so it serves as a copy too. No work is pending."""
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError("the tensor cannot be exported to another device")
        versioned = max_version is not None and max_version[0] >= 1
        size = _native.describe(self._tensor)[5][1]
        return stoppable(_native.dlpack, self._tensor, self._check, versioned, size=size)


class Tensors:
    """Tensors are made first and filled together by finish(), so that all cores can read."""

    calls: Mapping[tuple[str, str], Mapping[tuple[Any, ...], Callable[..., Any]]] = {}

    def __init__(self, checkpoint: _native.Checkpoint, check: bool, in_place: bool) -> None:
        self._checkpoint = checkpoint
        self._check = check
        self._in_place = in_place  # use the file's mapping, or the GPU's memory that has the data
        self._buffers: dict[int, Any] = {}  # by the storage's address
        self._pending: list[tuple[int, int, Any]] = []
        self._pending_size = 0

    def _read_later(self, stored: _native.Stored, address: int, buffer: Any) -> None:
        self._pending.append((stored[0], address, buffer))
        self._pending_size += stored[1]

    def _export(self, stored: _native.Stored) -> Exported | None:
        tensor = _native.storage_bytes(stored[0]) if self._in_place and stored[1] else None
        return None if tensor is None else Exported(tensor, self._check)

    def finish(self) -> None:
        pending, size = self._pending, self._pending_size
        self._pending, self._pending_size = [], 0
        stoppable(_native.copy_storages, self._checkpoint, pending, self._check, size=size)

    def tensor(self, description: _native.Description) -> Any:
        raise NotImplementedError

    def bare_storage(self, description: _native.Description) -> Any:
        return self.tensor(description)

    def constant(self, module: str, name: str) -> Any:
        """What a global such as torch.float32 stands for, or None."""
        return None

    def detached(self, value: Any) -> Any:
        return value


class NumpyTensors(Tensors):
    def __init__(self, checkpoint: _native.Checkpoint, check: bool, in_place: bool) -> None:
        super().__init__(checkpoint, check, in_place)
        self._numpy = import_framework("numpy")

    def _dtype(self, name: str) -> Any:
        try:
            if name.startswith(("bfloat", "float8")):
                importlib.import_module("ml_dtypes")
            return self._numpy.dtype(name)
        except (ImportError, TypeError):
            raise UnsupportedError(
                f"numpy has no dtype {name}",
                "The package ml_dtypes adds bfloat16 and float8. Or use framework='torch', or "
                "statedict.open(), whose tensors convert with .astype('float32').",
            ) from None

    def _buffer(self, stored: _native.Stored) -> Any:
        if stored[0] not in self._buffers:
            if exported := self._export(stored):
                buffer = self._numpy.from_dlpack(exported)
            else:
                buffer = self._numpy.empty(stored[1], "uint8")
                self._read_later(stored, buffer.ctypes.data, buffer)
            self._buffers[stored[0]] = buffer
        return self._buffers[stored[0]]

    def tensor(self, description: _native.Description) -> Any:
        name, shape, strides, offset, flags, stored, layout, quantization = description
        if layout or quantization or not stored[0]:
            kind = layout[0] if layout else "quantized" if quantization else "meta"
            raise UnsupportedError(f"numpy has no {kind} tensors", "Use framework='torch'.")
        dtype = self._dtype(name)
        if 0 in shape:
            return self._numpy.empty(shape, dtype)
        steps = [stride * dtype.itemsize for stride in strides]
        buffer = self._buffer(stored)
        array = self._numpy.ndarray(shape, dtype, buffer, offset * dtype.itemsize, steps)
        if flags & (CONJ | NEG):
            self.finish()
            array = array.conj() if flags & CONJ else array
        return -array if flags & NEG else array


class TorchTensors(Tensors):
    def __init__(
        self, checkpoint: _native.Checkpoint, check: bool, in_place: bool, map_location: Any
    ) -> None:
        super().__init__(checkpoint, check, in_place)
        torch = self._torch = import_framework("torch")
        self._map_location = map_location
        self._cpu = torch.device("cpu")
        self._devices: dict[str, Any] = {}  # by tag
        kinds = (torch.dtype, torch.qscheme, torch.layout)
        self._constants = {name: x for name, x in vars(torch).items() if type(x) in kinds}
        layouts = {str(x): x for x in self._constants.values() if type(x) is torch.layout}
        self.calls = {
            ("torch", "Size"): {((list, tuple),): torch.Size},
            ("torch", "device"): {(str,): torch.device, (str, int): torch.device},
            ("torch.serialization", "_get_layout"): {(str,): layouts.get},
        }

    def constant(self, module: str, name: str) -> Any:
        return self._constants.get(name) if module == "torch" else None

    def detached(self, value: Any) -> Any:
        return value.detach() if isinstance(value, self._torch.Tensor) else value

    def _device(self, tag: str) -> Any:
        if tag not in self._devices:
            where = self._map_location
            where = where.get(tag, tag) if isinstance(where, Mapping) else where
            try:
                device = self._torch.device(tag if where is None or callable(where) else where)
                self._torch.empty(0, device=device)
            except (RuntimeError, AssertionError, ImportError) as failure:
                raise DeviceError(
                    f"cannot load a tensor from {printable(tag)}: {printable(str(failure))}",
                    "To load without that device, pass map_location='cpu'.",
                ) from failure
            self._devices[tag] = self._cpu if device.type == "cpu" else device
        return self._devices[tag]

    def _make_buffer(self, stored: _native.Stored) -> Any:
        torch = self._torch
        _, size, tag = stored
        chooses = callable(self._map_location)
        device = None if chooses else self._device(tag)
        if device is not None and device.type == "meta":
            return torch.empty(size, dtype=torch.uint8, device=device)
        if exported := self._export(stored):
            buffer = torch.from_dlpack(exported)
        else:
            buffer = torch.empty(size, dtype=torch.uint8, device=self._cpu)
            self._read_later(stored, buffer.data_ptr(), buffer)
        if device is self._cpu:
            return buffer
        # One at a time, so that the host need not have room for all.
        self.finish()
        chosen = self._map_location(buffer.untyped_storage(), tag) if chooses else None
        if chosen is None:
            return buffer.to(self._device(tag))
        return torch.empty(0, dtype=torch.uint8, device=chosen.device).set_(chosen)

    def _storage(self, stored: _native.Stored) -> Any:
        if stored[0] not in self._buffers:
            self._buffers[stored[0]] = self._make_buffer(stored)
        return self._buffers[stored[0]].untyped_storage()

    def _strided(self, description: _native.Description) -> Any:
        torch = self._torch
        name, shape, strides, offset, flags, stored, _, quantization = description
        dtype = self._constants.get(name)
        if dtype is None:
            raise UnsupportedError(f"PyTorch {torch.__version__} has no {name}", "Upgrade it.")
        if not stored[0]:
            return torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        # Most tensors are all of their storage, and one call makes both.
        if (
            flags & FILLS_STORAGE
            and not (quantization or self._in_place or callable(self._map_location))
            and stored[0] not in self._buffers
            and self._device(stored[2]) is self._cpu
        ):
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device=self._cpu)
            self._buffers[stored[0]] = tensor
            self._read_later(stored, tensor.data_ptr(), tensor)
            return tensor
        storage = self._storage(stored)
        if quantization:
            empty = self._empty_quantized(shape, dtype, storage.device, *quantization)
        else:
            empty = torch.empty(0, dtype=dtype, device=storage.device)
        return empty.set_(storage, offset, shape, strides)

    def _empty_quantized(
        self, shape: Any, dtype: Any, device: Any, scheme: str, axis: int, channels: Any
    ) -> Any:
        torch = self._torch
        scales, zeros = [scale for scale, _ in channels], [zero for _, zero in channels]
        if axis < 0:
            return torch._empty_affine_quantized(
                shape, scale=scales[0], zero_point=int(zeros[0]), dtype=dtype, device=device
            )
        floats = scheme.endswith("float_qparams")
        return torch._empty_per_channel_affine_quantized(
            shape,
            scales=torch.tensor(scales, dtype=torch.float32 if floats else torch.float64).to(
                device
            ),
            zero_points=torch.tensor(zeros, dtype=torch.float64).to(
                device, torch.float32 if floats else torch.int64
            ),
            axis=axis,
            dtype=dtype,
            device=device,
        )

    def _composite(self, shape: Any, layout: str, described: list[Any], ragged: int) -> Any:
        torch = self._torch
        if layout == "nested":  # its tables stay on the CPU, wherever the values go
            host = TorchTensors(self._checkpoint, self._check, False, "cpu")
            tables = [host._strided(part) for part in described[1:]]
            host.finish()
            return torch._nested_view_from_buffer(self._strided(described[0]), *tables)
        parts = [self._strided(part) for part in described]
        self.finish()
        if layout == "jagged":
            return torch.nested.nested_tensor_from_jagged(*parts, jagged_dim=ragged)
        checked = {"size": shape, "check_invariants": not parts[0].is_meta}
        if layout != "sparse_coo":
            return torch.sparse_compressed_tensor(*parts, layout=self._constants[layout], **checked)
        tensor = torch.sparse_coo_tensor(*parts, **checked)
        if not tensor.is_meta:
            steps = parts[0].diff(dim=1).sign().flip(0)
            places = 2.0 ** torch.arange(len(steps), dtype=torch.float64, device=steps.device)
            tensor._coalesced_(bool((places @ steps.double() > 0).all()))
        return tensor

    def tensor(self, description: _native.Description) -> Any:
        flags, layout = description[4], description[6]
        try:
            if layout:
                tensor = self._composite(description[1], *layout)
            else:
                tensor = self._strided(description)
            if flags <= FILLS_STORAGE:
                return tensor
            tensor = tensor.conj() if flags & CONJ else tensor
            tensor = tensor._neg_view() if flags & NEG else tensor
            needs_grad = bool(flags & REQUIRES_GRAD)
            if flags & PARAMETER:
                # Parameter was the default before PyTorch 0.4, also for integers.
                needs_grad &= tensor.is_floating_point() or tensor.is_complex()
                return self._torch.nn.Parameter(tensor, needs_grad)
            return tensor.detach().requires_grad_(needs_grad)
        except RuntimeError as failure:
            if "memory" in str(failure):
                raise
            raise FormatError(f"PyTorch refuses a tensor: {printable(str(failure))}") from failure

    def bare_storage(self, description: _native.Description) -> Any:
        tensor = self._strided(description)
        start = tensor.storage_offset() * tensor.element_size()
        storage = tensor.untyped_storage()
        if tensor.nbytes != storage.nbytes():
            storage = storage[start : start + tensor.nbytes]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch.load gives this deprecated class too
            return self._torch.TypedStorage(wrap_storage=storage, dtype=tensor.dtype)


def import_framework(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as failure:
        other = "numpy" if name == "torch" else "torch"
        raise UnsupportedError(
            f"{name} cannot be imported: {failure}", f"Install it, or use framework='{other}'."
        ) from failure


def tensors_for(
    framework: str, checkpoint: _native.Checkpoint, check: bool, in_place: bool, map_location: Any
) -> Tensors:
    if framework == "torch":
        return TorchTensors(checkpoint, check, in_place, map_location)
    if framework != "numpy":
        raise ArgumentError(f"framework is 'torch' or 'numpy', not {framework!r}")
    if map_location not in (None, "cpu"):
        raise ArgumentError("numpy's arrays are on the CPU, so map_location must be 'cpu'")
    return NumpyTensors(checkpoint, check, in_place)
