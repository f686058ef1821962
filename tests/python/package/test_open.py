"""statedict.open: lazy tensors, and DLPack."""

import gc

import numpy
import pytest
import safetensors.torch
import torch
from package import statedict
from support import FIXTURES, bits, load_trusted, save, save_legacy


def is_mapped(tensor, path):
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if str(path) in line]
    return any(int(start, 16) <= tensor.data_ptr() < int(end, 16) for start, end in ranges)


def test_tensors_are_mapped_writable_and_outlive_the_file_object(tmp_path):
    weight = torch.randn(300, 200)
    path = save({"state_dict": {"fc.weight": weight}, "epoch": 1}, tmp_path / "a.pt")
    before = path.read_bytes()
    with statedict.open(path) as weights:
        lazy = weights["fc.weight"]
        assert (list(weights), lazy.shape, lazy.dtype) == (["fc.weight"], (300, 200), "float32")
        first = torch.from_dlpack(lazy)
    with pytest.raises(statedict.ArgumentError, match="closed"):
        weights["fc.weight"]
    first.zero_()
    columns = torch.from_dlpack(lazy[:, 100:])
    del weights, lazy
    gc.collect()
    assert is_mapped(first, path) and is_mapped(columns, path)
    assert torch.equal(columns, weight[:, 100:]) and path.read_bytes() == before


@pytest.mark.parametrize("write", [save, save_legacy])
def test_slices_and_casts_are_pytorchs(write, tmp_path):
    torch.manual_seed(0)
    tensors = {
        "f": torch.randn(6, 5, 4),
        "t": torch.randn(4, 5, 6).permute(2, 1, 0).bfloat16(),
        "i": torch.randint(-3000, 3000, (6, 5, 4), dtype=torch.int16),
        "d": torch.randn(6, 5, 4).double(),
    }
    keys = [0, -1, slice(1, None, 2), (..., 2), (slice(9, 9), 1), (2, ..., slice(3)), (1, 2, 3)]
    with statedict.open(write(tensors, tmp_path / "a.pt")) as weights:
        for name, tensor in tensors.items():
            for key in keys:
                for dtype in (tensor.dtype, torch.half, torch.bfloat16, torch.float, torch.double):
                    read = torch.from_dlpack(weights[name][key].astype(dtype))
                    assert read.shape == tensor[key].shape and read.dtype == dtype
                    assert bits(read) == bits(tensor[key].to(dtype)), (name, key, dtype)
        assert numpy.array_equal(weights["f"][1], tensors["f"][1])
        with pytest.raises(IndexError):
            weights["f"][6]
        with pytest.raises(statedict.UnsupportedError):
            weights["f"].astype("int8")


@pytest.mark.parametrize(
    "name",
    ["tensors/dtypes_typed_storage.pt", "tensors/conj_neg.pt", "constructed/big_endian.pt"]
    + ["tensors/scalars_and_empty.pt", "tensors/dtypes_untyped_storage.pt"],
)
def test_every_dtype_that_dlpack_has(name):
    judged, exported = load_trusted(FIXTURES / name), 0
    for key, lazy in statedict.open(FIXTURES / name).items():
        if not lazy.dtype.startswith(("bits", "bcomplex", "float8_e5m3")):
            for source in (lazy, lazy.__dlpack__()):  # the second is the unversioned kind
                read = torch.from_dlpack(source)
                assert (read.dtype, bits(read)) == (judged[key].dtype, bits(judged[key])), key
            exported += 1
    assert exported >= 3


def test_metadata_and_printing(tmp_path):
    path = tmp_path / "a.safetensors"
    safetensors.torch.save_file({"w\x1b": torch.ones(2, 3)}, path, {"step": "7"})
    weights = statedict.open(path)
    assert (weights.format, weights.metadata) == ("safetensors", {"step": "7"})
    assert repr(weights) == f"{path}: 1 tensor, 6 elements\n  w\\x1b  float32 [2, 3]"
