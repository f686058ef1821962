"""Finds the bytes of every tensor in a file, without the library and without running its pickle."""

import io
import json
import math
import pickle
import struct
import zlib

import torch
from damage import records


class _Storage:
    def __init__(self, identity):
        self.kind, self.key, self.is_seen = identity[1], identity[2], False


class _Reader(pickle._Unpickler):
    """Calls become inert objects. One that rebuilds a tensor with elements marks its storage."""

    def __init__(self, file):
        super().__init__(file, encoding="latin1")
        self.storages = []

    def persistent_load(self, identity):
        if identity[0] != "storage":
            return identity[1]
        self.storages.append(_Storage(identity))
        return self.storages[-1]

    def find_class(self, module, name):
        def make(cls, *args, **kwargs):
            if name == "getattr":
                return args[0]
            if name == "_rebuild_from_type_v2":
                args[0](*args[2])
            if args and isinstance(args[0], _Storage) and math.prod(args[2]):
                args[0].is_seen = True
            return object.__new__(cls)

        ignored = "__init__ __setstate__ __setitem__ __call__ append extend add".split()
        return type(name, (), {"__new__": make} | dict.fromkeys(ignored, lambda *a, **k: None))


def _in_zip(path):
    data = path.read_bytes()
    places = records(data)
    reader = _Reader(io.BytesIO(data[places["data.pkl"][1].start :]))
    reader.load()
    return list({s.key: places[f"data/{s.key}"][1] for s in reader.storages if s.is_seen}.values())


def _in_legacy(path):
    with path.open("rb") as file:
        readers = [_Reader(file) for _ in range(5)]
        keys = [reader.load() for reader in readers][-1]
        found = []
        for key in keys:
            uses = [storage for storage in readers[3].storages if storage.key == key]
            width = getattr(torch, uses[0].kind.__name__).dtype.itemsize
            size = width * struct.unpack("<q", file.read(8))[0]
            end = file.seek(size, 1)
            found += [range(end - size, end)] * any(use.is_seen for use in uses)
    return found


def _in_safetensors(path):
    data = path.read_bytes()
    start = 8 + struct.unpack("<q", data[:8])[0]
    places = [entry.get("data_offsets") for entry in json.loads(data[8:start]).values()]
    return [range(start + p[0], start + p[1]) for p in places if p and p[1] > p[0]]


def tensor_ranges(path):
    """The ranges of the file that are the storages of tensors with elements."""
    if path.suffix == ".safetensors":
        return _in_safetensors(path)
    return _in_zip(path) if path.read_bytes().startswith(b"PK") else _in_legacy(path)


def with_other_values(data, place, mend_crc):
    """Changes every element of a storage. With mend_crc, a zip file stays sound."""
    old = data[place.start : place.stop]
    new = bytes(byte ^ 1 for byte in old)
    before, after = data[: place.start], data[place.stop :]
    if not mend_crc:
        return before + new + after
    # The CRC stands in the record's descriptor, and before its sizes in the directory.
    crcs = [struct.pack("<I", zlib.crc32(content)) for content in (old, new)]
    after = after[:4] + crcs[1] + after[8:] if after[4:8] == crcs[0] else after
    header = struct.pack("<I", before.rindex(b"PK\3\4"))
    entry = next(
        at
        for at in range(after.index(b"PK\1\2"), len(after))
        if after.startswith(b"PK\1\2", at) and after.startswith(header, at + 42)
    )
    if after[entry + 16 : entry + 20] == crcs[0]:
        after = after[: entry + 16] + crcs[1] + after[entry + 20 :]
    return before + new + after
