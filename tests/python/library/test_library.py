"""The shared library's copies and saves, judged by PyTorch. ctypes stands in for a C program."""

import ctypes
import random
from ctypes import byref, c_int64, c_size_t, c_uint64, c_void_p

import numpy
import pytest
import safetensors
import torch
from support import BUILD, FIXTURES, bits, save, unsanitized

pytestmark = unsanitized

FLOAT32 = 1


@pytest.fixture(scope="module")
def sd():
    library = ctypes.CDLL(str(BUILD / "lib/libstatedict.so"))
    library.sd_dict_find.restype = c_void_p
    return library


@pytest.fixture
def through_a_file(sd, tmp_path):
    """Saves a tensor with PyTorch, and gives the library's handle for it."""
    dicts = []

    def reopen(tensor):
        path = save({"a.weight": tensor}, tmp_path / f"{len(dicts)}.pt")
        dicts.append(c_void_p())
        assert sd.sd_dict_open(byref(dicts[-1]), bytes(path), None, None, None) == 0
        return c_void_p(sd.sd_dict_find(dicts[-1], b"a.weight"))

    yield reopen
    for handle in dicts:
        sd.sd_dict_free(handle)


def read_float32(sd, handle, first, count):
    values = torch.empty(count)
    address = c_void_p(values.data_ptr())
    assert sd.sd_tensor_read_float32(handle, c_uint64(first), address, c_size_t(count), None) == 0
    return values


@pytest.mark.parametrize(
    "name",
    "float64 float16 bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz "
    "float8_e8m0fnu float8_e5m3fnu int8 int16 int32 int64 uint8 uint16 uint32 uint64".split(),
)
def test_float32_of_every_dtype(name, sd, through_a_file):
    if not hasattr(torch, name):
        pytest.skip(f"this PyTorch has no {name}")
    every_short = numpy.arange(2**16, dtype=numpy.uint16)
    noise = numpy.random.default_rng(1).integers(2**16, size=2**16, dtype=numpy.uint16)
    raw = torch.from_numpy(numpy.concatenate([every_short, noise]).view(numpy.uint8))
    tensor = raw.view(getattr(torch, name))
    ours = read_float32(sd, through_a_file(tensor), 0, len(tensor))
    torch.testing.assert_close(ours, tensor.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", "qint8 quint8 qint32 quint4x2 quint2x4 per_channel".split())
def test_dequantizing(name, sd, through_a_file):
    values = torch.rand(5, 8, generator=torch.Generator().manual_seed(1))
    if name == "per_channel":
        scales = torch.linspace(0.011, 0.03, 8).double()
        tensor = torch.quantize_per_channel(values, scales, torch.arange(8), 1, torch.qint8)
    else:
        tensor = torch.quantize_per_tensor(values, 0.07, 1, getattr(torch, name))
    ours = read_float32(sd, through_a_file(tensor), 3, 30)
    torch.testing.assert_close(ours, tensor.dequantize().flatten()[3:33], rtol=2e-7, atol=0)


@pytest.mark.parametrize("seed", range(30))
def test_any_part_of_any_view(seed, sd, through_a_file):
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 7, 40]) for _ in range(rng.randint(0, 4))]
    strides = [rng.choice([0, 1, 2, 7, 40, 1600, 20_001]) for _ in shape]
    offset = rng.randrange(9)
    span = (
        offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    )
    dtype = rng.choice([torch.uint8, torch.int16, torch.int32, torch.float64])
    view = torch.arange(span).to(dtype).as_strided(shape, strides, offset)
    handle, wanted = through_a_file(view), bits(view)
    start, end = sorted(rng.randint(0, view.numel()) * view.itemsize for _ in range(2))
    for first, last in [(0, len(wanted)), (start, end)]:
        buffer = ctypes.create_string_buffer(last - first)
        assert sd.sd_tensor_read(handle, c_uint64(first), buffer, c_size_t(last - first), None) == 0
        assert buffer.raw == wanted[first:last]


def test_pytorch_loads_what_a_program_builds(sd, tmp_path):
    weight = torch.arange(6.0).reshape(2, 3)
    checkpoint, storage, tensor = c_void_p(), c_void_p(), c_void_p()
    shape = (c_int64 * 2)(2, 3)
    statuses = [
        sd.sd_checkpoint_new(byref(checkpoint), None),
        sd.sd_storage_wrap(byref(storage), c_void_p(weight.data_ptr()), c_size_t(24), None, None),
        sd.sd_tensor_new(byref(tensor), storage, FLOAT32, c_size_t(2), shape, None, None),
        sd.sd_checkpoint_set_tensor(checkpoint, b"model/weight", tensor, None),
        sd.sd_checkpoint_set_int(checkpoint, b"step", c_int64(2**40), None),
        sd.sd_checkpoint_set_float(checkpoint, b"lr", ctypes.c_double(0.1), None),
        sd.sd_checkpoint_set_string(checkpoint, b"name", "caf\u00e9".encode(), None),
        sd.sd_checkpoint_save(checkpoint, bytes(tmp_path / "x.pt"), None, None),
    ]
    sd.sd_tensor_free(tensor)
    sd.sd_storage_free(storage)
    sd.sd_checkpoint_free(checkpoint)
    assert not any(statuses)
    loaded = torch.load(tmp_path / "x.pt", weights_only=True, mmap=True)
    assert torch.equal(loaded.pop("model")["weight"], weight)
    assert loaded == {"step": 2**40, "lr": 0.1, "name": "caf\u00e9"}


def renamed(sd, source, target, *pairs):
    handle = c_void_p()
    assert sd.sd_dict_open(byref(handle), bytes(source), None, None, None) == 0
    for old, new in pairs:
        assert sd.sd_dict_rename(handle, old.encode(), new.encode(), None) == 0
        assert sd.sd_dict_find(handle, new.encode()) and not sd.sd_dict_find(handle, old.encode())
    assert sd.sd_dict_save(handle, bytes(target), None, None) == 0
    sd.sd_dict_free(handle)
    return target


def test_metadata_follows_keys_that_are_renamed_one_by_one(sd, tmp_path):
    state = torch.nn.ModuleDict({"bn": torch.nn.BatchNorm1d(2), "fc": torch.nn.Linear(2, 2)})
    source = save(state.state_dict(), tmp_path / "in.pt")
    pairs = [(f"bn.{key}", f"body.norm.{key}") for key in state["bn"].state_dict()]
    for rest, versions in [
        ([], {"": 1, "bn": 2, "fc": 1, "body": 1, "body.norm": 2}),
        ([("bn.num_batches_tracked", "steps")], {"": 1, "fc": 1, "body": 1, "body.norm": 2}),
        ([("bn.num_batches_tracked", "fc.steps")], {"": 1, "fc": 1, "body": 1, "body.norm": 2}),
    ]:
        path = renamed(sd, source, tmp_path / "partly.pt", *pairs[:-1], *rest)
        found = torch.load(path)._metadata
        assert {name: entry["version"] for name, entry in found.items()} == versions
        path.unlink()
    wanted = torch.nn.ModuleDict({"body": torch.nn.ModuleDict({"norm": state["bn"]})})
    wanted["fc"] = state["fc"]
    result = torch.load(renamed(sd, source, tmp_path / "out.pt", *pairs))
    assert list(result) == list(wanted.state_dict())
    assert dict(result._metadata) == dict(wanted.state_dict()._metadata)


def test_tied_names_follow_a_renamed_key(sd, tmp_path):
    source = FIXTURES / "safetensors/tied_save_model.safetensors"
    out = renamed(sd, source, tmp_path / "out.safetensors", ("module.embed.weight", "wte.weight"))
    with safetensors.safe_open(out, "pt") as file:
        assert file.metadata() == {"format": "pt", "module.lm_head.weight": "wte.weight"}


@pytest.mark.parametrize("key", ["module.embed.weight", "module.lm_head.bias"])
def test_a_tied_name_that_becomes_a_key_is_no_longer_tied(sd, key, tmp_path):
    source = FIXTURES / "safetensors/tied_save_model.safetensors"
    out = renamed(sd, source, tmp_path / "out.safetensors", (key, "module.lm_head.weight"))
    with safetensors.safe_open(out, "pt") as file:
        assert file.metadata() == {"format": "pt"}
