"""The extension. A function that takes `stop` gives up once its first byte is set."""

from collections.abc import Callable
from typing import Any, NewType

Checkpoint = NewType("Checkpoint", object)
Tensor = NewType("Tensor", object)

# Its path or file, the reason, whether it has weights, and whether it lies beside the model.
Omitted = tuple[str, str, bool, bool]
# Its address, which is 0 for a meta tensor, its size in bytes, and its device.
Stored = tuple[int, int, str]
# The dtype, shape, strides, offset, flags and storage. Unless it is strided, then its layout, parts
# and ragged dimension. If it is quantized, then its scheme, axis, and scales with zero points.
Description = tuple[
    str,
    tuple[int, ...],
    tuple[int, ...],
    int,
    int,
    Stored,
    tuple[str, list[Any], int] | None,
    tuple[str, int, list[tuple[float, float]]] | None,
]
# What a persistent id stands for: a tensor; a module and a name; or an address or a function that
# produces bytes, with their size, device, dtype and owner, and for an array its shape.
Source = int | Callable[[int, memoryview], None]
External = (
    Tensor
    | tuple[str, str]
    | tuple[Source, int, str, str | None, object]
    | tuple[Source, int, str, str, object, tuple[int, ...]]
)
# The fields of sd_diff_options, from the selections on.
Settings = tuple[str | None, str | None, float, float, bool, bool, bool, list[bytes], bool]

VERSION: str

def escape(text: bytes, /) -> str: ...
def open(path: bytes, member: str | None, /) -> Checkpoint: ...
def about(checkpoint: Checkpoint, /) -> tuple[str | None, list[Omitted], list[tuple[str, str]]]:
    """Its format, what is unread, and its metadata."""

def other_tensors(checkpoint: Checkpoint, select: str | None, /) -> list[str]: ...
def has_part(checkpoint: Checkpoint, select: str | None, /) -> bool: ...
def guard_whole(checkpoint: Checkpoint, /) -> None: ...
def check_visible(checkpoint: Checkpoint, /) -> None: ...
def keep_weights(checkpoint: Checkpoint, select: str | None, /) -> None: ...
def count_gpus() -> int: ...
def load_onto(stop: bytearray, checkpoint: Checkpoint, select: str | None, gpu: str, /) -> None: ...
def copy_storages(
    stop: bytearray, checkpoint: Checkpoint, pending: list[tuple[int, int, Any]], check: bool, /
) -> None:
    """Each that is pending has the addresses of a storage and of its buffer, and their owner."""

def set_metadata(checkpoint: Checkpoint, name: str, text: str, /) -> None: ...
def save(
    stop: bytearray, checkpoint: Checkpoint, path: bytes, format: str | None, shard_size: int, /
) -> list[Omitted]: ...
def convert(checkpoint: Checkpoint, select: str | None, maker: object, /) -> Any: ...
def root_tensors(checkpoint: Checkpoint, /) -> list[tuple[str, Tensor]]: ...
def describe(tensor: Tensor, /) -> Description: ...
def slice(tensor: Tensor, dim: int, start: int, count: int = ..., step: int = ..., /) -> Tensor:
    """Without a count and a step, the result lacks the dimension."""

def cast(tensor: Tensor, dtype: str, /) -> Tensor: ...
def storage_bytes(address: int, /) -> Tensor | None:
    """None if the storage is big-endian."""

def gpu_of(tensor: Tensor, /) -> int: ...
def dlpack(stop: bytearray, tensor: Tensor, check: bool, versioned: bool, /) -> object: ...
def build(pickle: bytes, externals: list[External], /) -> Checkpoint: ...
def fit(checkpoint: Checkpoint, model: Checkpoint, /) -> tuple[list[tuple[int, str]], str]:
    """The misfits, each with its kind and key, and the report."""

def rename_like(
    checkpoint: Checkpoint, model: Checkpoint, /
) -> tuple[int, list[tuple[str, str]], list[tuple[int, str]]]:
    """The number of readings, the first one's rules, and remarks. It applies a lone reading."""

def diff(
    stop: bytearray, a: Checkpoint, b: Checkpoint, settings: Settings, page: bytes | None, /
) -> tuple[int, int, int, list[tuple[Any, ...]], list[Omitted], list[Any], list[Any]]:
    """The verdict, how many tensors were compared and excused, the differences, the rest, the
    layers, and what is unchanged."""

def measure(
    stop: bytearray, checkpoint: Checkpoint, select: str | None, page: bytes | None, /
) -> list[tuple[str, tuple[Any, ...] | None]]:
    """Each tensor's path, and the fields of its sd_stats."""

def tree(checkpoint: Checkpoint, select: str | None, depth: int, /) -> list[tuple[Any, ...]]:
    """The fields of the total, and then of each branch."""

def values_text(tensor: Tensor, /) -> str: ...
def fingerprint(stop: bytearray, checkpoint: Checkpoint, settings: Settings, /) -> bytes: ...
def vote(
    fingerprints: list[bytes], /
) -> tuple[int, int, list[tuple[str, bool, list[int]]], list[Omitted]]:
    """Like diff(). A dispute has its path, whether it is a tie, and each input's side or -1."""

def diagnose(
    stop: bytearray, path: bytes, member: str | None, finite: bool, /
) -> tuple[bool, int, int, list[tuple[str, int, str]], list[Omitted]]:
    """Whether it is sound, its storages, those without a CRC, the findings and the rest."""

def members(path: bytes, /) -> list[tuple[str, str | None, bool, str, str | None, bool | None]]:
    """The fields of each sd_member, and whether one that is no checkpoint matches its checksum."""
