"""sd-convert: just the weights, damage that must not slip through, and bounded memory."""

import argparse
import collections
import hashlib
import json
import struct

import pytest
import torch
from safetensors import safe_open
from support import (
    FIXTURES,
    bits,
    expected,
    load_trusted,
    peak_memory,
    run,
    save,
    snapshot,
    unsanitized,
)


def weights_only(source, tmp_path, *arguments):
    """The result as torch.load gives it with its defaults, and what the tool said."""
    out = tmp_path / "weights.pt"
    err = run("sd-convert", source, "--weights-only", *arguments, "-fo", out).err
    return torch.load(out), err


@pytest.mark.parametrize(
    "name",
    [
        "training/lightning_style.ckpt",
        "training/python_objects.pth.tar",
        "whole_model/model.pt",
        "whole_model/dataparallel_cuda0.pt",
        "legacy/v1_1_training.pth",
        "legacy/v1_1_whole_dataparallel.pth",
        "zip_v1_10/training.pth",
        "container/protocol5.pt",
        "devices/mps.pt",
        "constructed/python2_legacy.pth",
        "constructed/ancient_tar.pth",
        "constructed/xla_tensors.pt",
        "distributed/dcp_2ranks",
        "tensors/subclass_and_attributes.pt",
        "tensors/parameters_mixed_requires_grad.pt",
        "not_checkpoints/torchscript.pt",
    ],
)
def test_the_weights_open_with_plain_torch_load(name, tmp_path):

    state, _ = weights_only(FIXTURES / name, tmp_path)
    tensors = expected(FIXTURES / name)
    home = next(t["path"][:-1] for t in tensors if t["path"][-1] == next(iter(state)))
    assert {key: hashlib.sha256(bits(t)).hexdigest() for key, t in state.items()} == {
        t["path"][-1]: t["sha256"] for t in tensors if t["path"][:-1] == home
    }
    assert {(type(t), t.requires_grad) for t in state.values()} == {(torch.Tensor, False)}


@pytest.mark.parametrize("key", ["state_dict", "model", "module", "anything"])
def test_the_state_dict_is_found_under_any_name(key, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    around = {"args": argparse.Namespace(lr=1), "run": {key: model.state_dict(), "epoch": 3}}
    state, err = weights_only(save(around, tmp_path / "in.pt", "cuda:3"), tmp_path)
    assert snapshot(state) == snapshot(model.state_dict())
    assert "left out: args, run/epoch" in err


def test_several_state_dicts_need_a_choice(tmp_path):
    source = FIXTURES / "training/gan_one_prefixed.pt"
    for arguments in (["--weights-only", "-n"], ["-o", tmp_path / "out.safetensors"]):
        err = run("sd-convert", source, *arguments, status=2).err
        assert "--select: 'generator', 'discriminator'" in err
    state, _ = weights_only(source, tmp_path, "--select", "discriminator")
    assert snapshot(state) == snapshot(load_trusted(source)["discriminator"])


def test_views_are_compacted_and_ties_stay(tmp_path):
    large, whole = torch.randn(100, 100), torch.randn(2, 3, 4, 5)
    state = {
        "a.rows": large[3:5],
        "a.tied": large[3:5],
        "a.gaps": large[:4, :3],
        "a.expanded": large[9, :2].expand(1000, 2),
        "a.empty": large[7:7],
        "b.channels_last": whole.to(memory_format=torch.channels_last),
        "c.whole": whole,
        "c.part": whole[1],
    }
    result, _ = weights_only(save({"model": state, "all": large}, tmp_path / "in.pt"), tmp_path)
    assert snapshot(dict(result), layout=False) == snapshot(state, layout=False)
    sizes = [tensor.untyped_storage().nbytes() // 4 for tensor in result.values()]
    assert sizes == [200, 200, 12, 2, 0, 120, 120, 120]
    assert result["a.tied"].data_ptr() == result["a.rows"].data_ptr()
    assert result["c.part"].data_ptr() == result["c.whole"][1].data_ptr()
    assert result["b.channels_last"].stride() == state["b.channels_last"].stride()


@pytest.mark.parametrize("protocol", [2, 5])
def test_other_entries_stay_if_torch_load_accepts_them(protocol, tmp_path):
    state = torch.nn.Linear(2, 2).state_dict()
    cycle = []
    cycle.append(cycle)
    state["fine._extra_state"] = {
        "values": [None, 1.5, 2**70, b"", b"\xff", {1}, 1j, torch.Size([2]), torch.float16],
        "tensor": torch.ones(2),
        "sparse": torch.eye(2).to_sparse_csr(),
        "quantized": torch.quantize_per_channel(
            torch.ones(2, 2), torch.ones(2), torch.zeros(2).long(), 0, torch.qint8
        ),
    }
    refused = {"class": argparse.Namespace(), "deep": [[range(3)]], "cycle": cycle, "big": 2**9999}
    saved = collections.OrderedDict(state | refused)
    saved._metadata = state._metadata
    source = save(saved, tmp_path / "in.pt", pickle_protocol=protocol)
    result, err = weights_only(source, tmp_path)
    assert snapshot(result) == snapshot(state)
    assert all(f"warning: '{key}' is left out" in err for key in refused)


def test_a_quantized_model_loads_again(tmp_path):
    def quantized():
        return torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(4, 3)))

    model, fresh, x = quantized(), quantized(), torch.randn(2, 4)
    source = save({"model": model.state_dict(), "epoch": 1}, tmp_path / "in.pt")
    fresh.load_state_dict(weights_only(source, tmp_path)[0])
    assert torch.equal(fresh(x), model(x))


def test_all_options_in_one_pass(tmp_path):
    source, out = FIXTURES / "whole_model/dataparallel_cuda0.pt", tmp_path / "out.pt"
    options = ["--weights-only", "--strip-prefix", "--dtype=float16", "--map-location=cuda:0=mps"]
    report = run("sd-convert", source, *options, "-o", out, "--json").json
    assert {c["kind"] for c in report["changes"]} == {"extracted", "renamed", "cast", "moved"}
    assert {t["device"] for t in run("sd-load", out, "--json").json["tensors"]} == {"mps"}
    wanted = load_trusted(source).module.half().state_dict()
    assert snapshot(dict(torch.load(out, map_location="cpu"))) == snapshot(dict(wanted))


def test_in_place(tmp_path):
    state = torch.nn.Linear(3, 3).state_dict()
    for extra in (argparse.Namespace(), torch.ones(10**5)):
        path = save({"model": state, "extra": extra}, tmp_path / "in.pt", pickle_protocol=4)
        run("sd-convert", path, "--weights-only", "-i")
        assert snapshot(torch.load(path)) == snapshot(state) and path.stat().st_size < 10**4


def test_a_lone_select_in_place_needs_force(tmp_path):
    path, arguments = tmp_path / "gan.pt", ["--select", "generator"]
    before = (FIXTURES / "training/gan_one_prefixed.pt").read_bytes()
    path.write_bytes(before)
    assert "could not be undone" in run("sd-convert", path, *arguments, "-i", status=2).err
    assert path.read_bytes() == before
    run("sd-convert", path, *arguments, "-i", "--force")
    assert path.read_bytes() != before


def test_a_cast_in_place(tmp_path):
    path = save(torch.nn.Linear(3, 3).state_dict(), tmp_path / "in.pt")
    run("sd-convert", path, "--dtype", "bfloat16", "-i")
    assert torch.load(path)["weight"].dtype == torch.bfloat16


@pytest.mark.parametrize(
    "arguments",
    [["--dtype=int8"], ["--max-shard-size=0"], ["--max-shard-size=1", "--format=legacy"]],
)
def test_impossible_requests(arguments, tmp_path):
    run("sd-convert", FIXTURES / "prefix/plain.pt", *arguments, "-o", tmp_path / "out", status=2)
    assert list(tmp_path.iterdir()) == []


VIEWS = {
    "whole": lambda t: t,
    "slice": lambda t: t[1:],
    "transposed": lambda t: t.t(),
    "gaps": lambda t: t[:, 1::2],
}


@pytest.mark.parametrize("rows", [4, 1500])
@pytest.mark.parametrize("view", VIEWS)
def test_damage_never_becomes_undetectable(view, rows, tmp_path):
    base = torch.full((rows, 512), 1.5)
    source = save({"a.weight": VIEWS[view](base)}, tmp_path / "in.pt")
    requests = [
        ["-o", "out.safetensors"],
        ["-o", "out.safetensors", "--dtype=float16"],
        ["-o", "out.pt", "--weights-only"],
        ["-o", "out.pt", "--dtype=bfloat16"],
        ["-o", "out.pt", "--dtype=bfloat16", "--weights-only", "--format=legacy"],
        ["-o", "out/", "--max-shard-size=1GB"],
    ]
    for arguments in requests:
        run("sd-convert", source, "-f", *arguments, cwd=tmp_path)
    data = bytearray(source.read_bytes())
    data[data.rindex(struct.pack("<f", 1.5)) + 2] ^= 1
    source.write_bytes(data)
    for arguments in requests:
        result = run("sd-convert", source, "-f", *arguments, cwd=tmp_path, status=None)
        if result.status == 0:  # the data was copied with its CRC
            run("sd-load", tmp_path / arguments[1], "--map-location", "cpu", status=1)
        else:
            assert result.status == 2 and "checksum" in result.err


@unsanitized
def test_memory_does_not_grow_with_a_tensor(tmp_path):
    source, size = tmp_path / "in.safetensors", 1_200_000_000
    member = {"dtype": "F32", "shape": [size // 4000, 1000], "data_offsets": [0, size]}
    header = json.dumps({"module.w": member}).encode().ljust(120)
    with source.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.seek(size - 4, 1)
        file.write(struct.pack("<f", 2.5))
    copy = tmp_path / "copy.pt"
    cast, shards, back = tmp_path / "cast.pt", tmp_path / "shards", tmp_path / "back.safetensors"
    for arguments in (
        [source, "-o", copy],
        [copy, "--dtype=bfloat16", "--strip-prefix", "-o", cast],
        [cast, "--max-shard-size=1MB", "-o", shards],
        [shards, "-o", back],
    ):
        assert peak_memory("sd-convert", *arguments, "-j", "64") < 64e6
    assert safe_open(back, "pt").get_slice("w")[-1, -2:].tolist() == [0, 2.5]
    for path in [source, copy, cast, back, *shards.iterdir()]:
        path.unlink()


def test_a_cast_tells_that_it_parts_a_model_from_its_optimizer(tmp_path):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters())
    for saved, parted in (optimizer, True), (optimizer.state_dict(), False):
        path = save({"model": model, "optimizer": saved}, tmp_path / "in.pt")
        result = run("sd-convert", path, "--dtype", "float16", "-fo", tmp_path / "out.pt")
        assert ("no longer shares" in result.err) == parted


@pytest.mark.parametrize("spelling", ["{}/", "{}/pytorch_model.bin", "{}/./pytorch_model.bin"])
@pytest.mark.parametrize("given", ["{}", "{}/pytorch_model.bin"])
def test_the_output_is_never_the_input(given, spelling, tmp_path):
    path = save(torch.nn.Linear(3, 3).state_dict(), tmp_path / "pytorch_model.bin")
    before = path.read_bytes()
    arguments = [given.format(tmp_path), "--dtype", "float16", "-fo", spelling.format(tmp_path)]
    assert "is the input itself" in run("sd-convert", *arguments, status=2).err
    assert path.read_bytes() == before
