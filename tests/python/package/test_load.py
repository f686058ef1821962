"""statedict.load against torch.load."""

import argparse
import collections
import hashlib
import json
import pickle
import warnings

import numpy
import pytest
import torch
from package import python, statedict
from support import FIXTURES, bits, expected, load_trusted, run, save, save_legacy, snapshot
from torch import nn

SAMPLES = sorted(path.with_name(path.name[:-14]) for path in FIXTURES.rglob("*.expected.json"))
SAMPLES = [path for path in SAMPLES if path.parent.name != "not_checkpoints"]


def is_inert(value, seen):
    if id(value) in seen:
        return False
    seen.add(id(value))
    if isinstance(value, dict):
        return any(is_inert(member, seen) for member in value.values())
    if isinstance(value, (list, tuple)):
        return any(is_inert(member, seen) for member in value)
    return isinstance(value, statedict.Object)


def follow(value, path):
    for step in path:
        # A distributed checkpoint spells an optimizer's integer keys as text.
        step = int(step) if isinstance(value, dict) and step not in value else step
        is_attribute = isinstance(value, statedict.Object) and step in (value.state or ())
        value = value.state[step] if is_attribute else value[step]
    return value


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: str(path.relative_to(FIXTURES)))
def test_each_fixture_has_the_tensors_that_pytorch_found(path):
    loaded = statedict.load(path)
    for entry in expected(path):
        tensor = follow(loaded, entry["path"])
        assert str(tensor.dtype) == f"torch.{entry['dtype']}"
        if entry.get("sha256") and not tensor.is_nested:
            plain = tensor.int_repr() if tensor.is_quantized else tensor.to_dense()
            assert list(tensor.shape) == entry["shape"]
            assert hashlib.sha256(bits(plain)).hexdigest() == entry["sha256"], entry["path"]


KINDS = ["container", "devices", "prefix", "roots", "tensors", "zip_v1_10", "legacy"]
PICKLES = [path for path in SAMPLES if path.parent.name in KINDS and "whole" not in path.name]


@pytest.mark.parametrize("mmap", [False, True])
def test_types_order_sharing_and_strides_are_those_of_torch_load(mmap):
    compared = 0
    for path in PICKLES:
        loaded = statedict.load(path, mmap=mmap)
        if "subclass" not in path.name and not is_inert(loaded, set()):
            assert snapshot(loaded) == snapshot(load_trusted(path)), path
            compared += 1
    assert compared > 40


def everything():
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    base, shared, cycle = torch.arange(24.0), [1, 2], []
    cycle.append((cycle, shared))
    marked = nn.Parameter(torch.ones(2))
    marked.note = {"x": torch.zeros(1)}
    record = numpy.zeros(2, [("a", "<i2"), ("b", ">f4", (2,))])
    return {
        "model": model.state_dict(),
        "parameters": [*model.parameters(), nn.Parameter(torch.ones(1), False), marked],
        "views": (base, base[3:15:2], base.view(4, 6).T, base, base[:1].expand(5)),
        "numbers": [None, True, -(2**70), 2**63, 1.5, 2j, range(1, 9, 2), slice(None, 3)],
        "text": ["é\ud800", b"", b"\xff\0", bytearray(b"ab"), bytearray()],
        "containers": [{1, 2}, frozenset("a"), collections.Counter("aab"), shared, cycle],
        "more": [collections.deque([1], 5), collections.defaultdict(list, a=[1]), dict],
        "torch": [torch.Size([2, 3]), torch.device("cuda", 1), torch.int8, torch.sparse_coo],
        "scalars": [numpy.float32(1.5), numpy.int64(3), numpy.bool_(True), numpy.str_("é")],
        "arrays": [numpy.eye(2, 3, order="F"), numpy.arange(3, dtype=">u2"), numpy.zeros((0, 2))],
        "odd arrays": [record, numpy.array(["ab", "c"]), numpy.array([1], "M8[D]")],
        "objects": numpy.array([{"a": 1}, None], object),
        (1, "key/with slash"): {0: torch.ones(1, dtype=torch.bfloat16), 2.5: None},
    }


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("write", [save, save_legacy])
def test_values_of_every_kind(write, protocol, tmp_path):
    path = write(everything(), tmp_path / "all.pt", pickle_protocol=protocol)
    loaded, judged = statedict.load(path), load_trusted(path)
    for key in judged:
        assert snapshot(loaded[key]) == snapshot(judged[key]), key
    assert snapshot(loaded) == snapshot(judged)
    assert loaded["arrays"][0].flags.f_contiguous and loaded["arrays"][0].flags.writeable


def test_sparse_tensors_say_whether_they_are_coalesced(tmp_path):
    loose = torch.sparse_coo_tensor([[1, 0, 0], [0, 2, 2]], [1.0, 2, 3])
    loaded = statedict.load(save([loose, loose.coalesce()], tmp_path / "a.pt"))
    assert [tensor.is_coalesced() for tensor in loaded] == [False, True]


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def test_nothing_that_the_file_names_is_run(tmp_path):
    marker = tmp_path / "marker"
    calls = [
        Call(open, (str(marker), "w")),
        Call(exec, (f"open({str(marker)!r}, 'w')",)),
        Call(bytearray, (10**12,)),
        Call(collections.defaultdict, (open,)),
        Call(numpy._core.multiarray.scalar, (numpy.dtype("O"), b"AAAAAAAA")),
        Call(numpy.ndarray, ((1,), numpy.dtype("O"), b"AAAAAAAA")),
    ]
    loaded = statedict.load(save(calls, tmp_path / "a.pt"))
    assert all(type(value) is statedict.Object for value in loaded) and not marker.exists()
    assert (loaded[0].class_name.split(".")[1], loaded[0].args) == ("open", (str(marker), "w"))


def test_an_unknown_object_can_be_read_changed_and_saved(tmp_path):
    args = argparse.Namespace(lr=0.1, name="run\x1b", weight=torch.ones(2), kind=nn.ReLU)
    args.itself = args
    loaded = statedict.load(save({"args": args}, tmp_path / "a.pt"))
    assert loaded["args"].class_name == "argparse.Namespace" and loaded["args"].name == "run\x1b"
    assert loaded["args"].itself is loaded["args"] and "lr=0.1" in repr(loaded)
    assert "\x1b" not in repr(loaded)
    loaded["args"].lr = args.lr = 0.5
    statedict.save(loaded, tmp_path / "b.pt")
    assert snapshot(load_trusted(tmp_path / "b.pt")) == snapshot({"args": args})


def test_a_whole_model_is_its_state_dict_and_the_rest_is_named(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    model.register_buffer("table", torch.ones(3), persistent=False)
    path = save({"net": model}, tmp_path / "a.pt")
    with pytest.warns(statedict.OmissionWarning, match="net/table"):
        loaded = statedict.load(path)["net"]
    assert snapshot(list(loaded.items())) == snapshot(list(model.state_dict().items()))


@pytest.mark.parametrize("name", ["torch_2_16/fsdp_tp", "deepspeed_0_20/zero3_bf16"])
def test_a_set_of_ranks_is_one_model(name):
    folder = FIXTURES / "ranks" / name
    whole = folder.parent / "whole.pt" if "torch" in name else f"{folder}.whole.pt"
    loaded = statedict.load_weights(folder)
    torch.testing.assert_close(dict(loaded), dict(load_trusted(whole)), rtol=0, atol=0)


def test_one_rank_is_not_taken_for_the_model():
    path = FIXTURES / "ranks/torch_2_16/fsdp2/model_world_size_4_rank_1.pt"
    for function in (statedict.load_weights, statedict.open):
        with pytest.raises(statedict.ConflictError, match="merge all ranks"):
            function(path)
    with pytest.warns(statedict.OmissionWarning, match="one rank's slices"):
        statedict.load(path)


def test_a_second_save_in_the_file_is_named(tmp_path):
    path = tmp_path / "two.pt"
    path.write_bytes(b"".join(pickle_of(n, tmp_path) for n in (1.0, 2.0)))
    with pytest.warns(statedict.OmissionWarning, match="member="):
        assert statedict.load(path)["w"] == 1
    with warnings.catch_warnings(action="error"):
        assert statedict.load(path, member="2")["w"] == 2


def pickle_of(number, folder):
    return save_legacy({"w": torch.tensor([number])}, folder / "one.pt").read_bytes()


def test_damage_is_found_unless_told_not_to_look(tmp_path):
    weight = torch.full([100_000], 7.0)
    path = save({"ok": torch.ones(1), "w": weight}, tmp_path / "a.pt")
    data = bytearray(path.read_bytes())
    data[data.index(bits(weight[:4])) + 400] ^= 1
    path.write_bytes(data)
    for options in ({}, {"mmap": True}, {"framework": "numpy"}):
        with pytest.raises(statedict.ChecksumError, match="a.pt"):
            statedict.load(path, **options)
    assert (statedict.load(path, check=False)["w"] != weight).sum() == 1
    assert statedict.load(path, select="ok") == 1
    with pytest.raises(statedict.ChecksumError):
        torch.from_dlpack(statedict.open(path)["w"][:5])
    assert [finding.path for finding in statedict.verify(path).damaged] == ["w"]


def test_map_location(tmp_path):
    base = torch.arange(6.0)
    path = save({"a": base, "b": base[2:]}, tmp_path / "a.pt", "cuda:7")
    tags = []
    for where in (torch.device("cpu"), {"cuda:7": "cpu"}, lambda s, tag: tags.append(tag) or s):
        assert snapshot(statedict.load(path, where)) == snapshot(load_trusted(path))
    assert tags == ["cuda:7"] and statedict.load(path, "meta")["b"].is_meta
    for where in (None, "cuda:99"):
        with pytest.raises(statedict.DeviceError, match="map_location='cpu'"):
            statedict.load(path, where)


def test_numpy_needs_no_torch_and_importing_needs_neither():
    program = """
import json, sys, statedict
with statedict.open(sys.argv[1]) as weights:
    assert weights["fc.weight"][:2].shape == (2, 4)
assert not {"torch", "numpy"} & set(sys.modules)
arrays = statedict.load(sys.argv[2], framework="numpy")
assert "torch" not in sys.modules
print(json.dumps({key: array.tolist() for key, array in arrays.items()}))
"""
    views = FIXTURES / "tensors/views.pt"
    printed = json.loads(python(program, FIXTURES / "prefix/plain.pt", views))
    assert printed == {key: tensor.tolist() for key, tensor in load_trusted(views).items()}


def test_errors_say_what_to_do(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.pt") as caught:
        statedict.load(tmp_path / "absent.pt")
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), statedict.Error)
    with pytest.raises(statedict.AmbiguousError, match="select=") as caught:
        statedict.load_weights(FIXTURES / "training/gan_one_prefixed.pt")
    assert "generator" in caught.value.candidates
    (tmp_path / "list.json").write_text(run("sd-load", FIXTURES / "prefix/plain.pt", "--json").out)
    with pytest.raises(statedict.UnsupportedError, match="listing"):
        statedict.load(tmp_path / "list.json")


@pytest.mark.parametrize(
    "opcodes, error",
    [
        (b"]" * 50_000 + b"a" * 49_999, statedict.LimitError),
        (b"})" + b"2\x86" * 100 + b"Ns", statedict.LimitError),
        (b"}]Ns", statedict.FormatError),
    ],
    ids=["deep", "key of shared tuples", "list as key"],
)
def test_a_hostile_pickle_is_an_error(opcodes, error, tmp_path):
    start = save_legacy(None, tmp_path / "a.pt").read_bytes()
    (tmp_path / "a.pt").write_bytes(start.replace(b"\x80\x02N.", b"\x80\x02" + opcodes + b"."))
    with pytest.raises(error, match="a.pt"):
        statedict.load(tmp_path / "a.pt")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_large_arrays_and_bytes_are_read_from_the_file(protocol, tmp_path):
    data = numpy.random.default_rng(0).integers(0, 256, 3 << 19, dtype="u1")
    value = {"w": torch.ones(1), "a": data, "b": data.tobytes(), "c": bytearray(data), "d": data}
    path = save(value, tmp_path / "a.pt", pickle_protocol=protocol)
    assert snapshot(statedict.load(path)) == snapshot(value)
