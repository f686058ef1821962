"""Safetensors files, judged by the safetensors library."""

import json
import struct

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, load_model, save_file, save_model
from support import FIXTURES, bits, expected, listing, load_trusted, run, save, snapshot

FILES = sorted(path.name for path in (FIXTURES / "safetensors").glob("*.safetensors"))


def metadata(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


def values(state):
    return {key: (t.dtype, t.shape, bits(t)) for key, t in state.items()}


@pytest.mark.parametrize("name", FILES)
def test_reads_and_rewrites_what_the_library_wrote(name, tmp_path):
    source = FIXTURES / "safetensors" / name
    wanted = expected(source)
    assert [{k: t[k] for k in wanted[0]} for t in listing(source, "--hash")] == wanted
    run("sd-convert", source, "-o", tmp_path / "out.safetensors")
    run("sd-convert", source, "-o", tmp_path / "out.pt")
    assert snapshot(load_file(tmp_path / "out.safetensors")) == snapshot(load_file(source))
    assert values(torch.load(tmp_path / "out.pt")) == values(load_file(source))


@pytest.mark.parametrize(
    "name",
    [
        "tensors/views.pt",
        "tensors/flat_buffer.pt",
        "tensors/conj_neg.pt",
        "tensors/tied_weights.pt",
        "tensors/scalars_and_empty.pt",
        "constructed/big_endian.pt",
        "constructed/rezipped_deflate.pt",
        "legacy/v1_1_dataparallel_cuda0.pth",
    ],
)
def test_every_name_gets_its_contiguous_values(name, tmp_path):
    out = tmp_path / "out.safetensors"
    run("sd-convert", FIXTURES / name, "-o", out)
    assert values(load_file(out)) == values(load_trusted(FIXTURES / name))
    assert metadata(out) == {"format": "pt"}


def test_order_is_kept_where_alignment_allows(tmp_path):
    out = tmp_path / "out.safetensors"
    for count, order in [(4, ["z", "y", "x"]), (3, ["y", "z", "x"])]:
        state = {"z": torch.ones(count).half(), "y": torch.arange(2), "x": torch.ones(1).half()}
        run("sd-convert", save(state, tmp_path / "in.pt"), "-fo", out)
        assert list(load_file(out)) == order and values(load_file(out)) == values(state)


def test_what_the_format_cannot_hold_is_reported(tmp_path):
    weight = torch.ones(2)
    state = {f"fine.{i}": torch.ones(2) for i in range(9)} | {"w": weight, "tied": weight}
    unfit = {
        "complex": torch.ones(2, dtype=torch.complex128),
        "sparse": torch.eye(2).to_sparse(),
        "nested": torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
        "meta": torch.empty(2, device="meta"),
        "quantized": torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
        "__metadata__": torch.ones(1),
        "half a pair \ud800": torch.ones(1),
    }
    source = save({"model": state | unfit | {"version": 3}, "epoch": 7}, tmp_path / "in.pt", "mps")
    out = tmp_path / "out.safetensors"
    refusal = run("sd-convert", source, "-o", out, status=2).err
    assert "--skip-unsupported" in refusal and not out.exists()
    warnings = run("sd-convert", source, "-o", out, "--skip-unsupported", "-q").err
    for key in unfit:
        assert f"'{key[:12]}" in refusal and f"'model/{key[:12]}" in warnings
    for lost in ("'model/version'", "epoch", "'w', 'tied'", "mps"):
        assert lost in warnings
    assert values(load_file(out)) == values(state)


def tied_model():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 5))
    model[1].weight = model[0].weight
    return model


def test_metadata_stays_and_its_tied_names_follow(tmp_path):
    path, model = tmp_path / "model.safetensors", tied_model()
    save_model(torch.nn.DataParallel(model), path, {"module.note": "module.kept", "format": "pt"})
    original = metadata(path)
    run("sd-strip-prefix", path, "-i")
    assert metadata(path) == {"module.note": "module.kept", "format": "pt", "1.weight": "0.weight"}
    fresh = tied_model()
    load_model(fresh, path)
    assert values(fresh.state_dict()) == values(model.state_dict())
    run("sd-add-prefix", path, "-i")
    assert metadata(path) == original
    renamed = tmp_path / "renamed.safetensors"
    run("sd-rename", path, "--rule", r"^module\.(\d)", r"part\1", "-o", renamed)
    assert metadata(renamed)["part1.weight"] == "part0.weight"
    run("sd-rename", path, "--drop", "*0.weight", "-fo", renamed)
    assert set(metadata(renamed)) == {"module.note", "format"}
    warning = run("sd-convert", path, "-o", tmp_path / "out.pt").err
    assert "module.note" in warning and "module.1.weight" in warning


def test_the_name_or_the_option_chooses_the_format(tmp_path):
    source = FIXTURES / "training/weights_only_safe.pt"

    def written(tool, *arguments):
        report = run(tool, source, *arguments, "--json", cwd=tmp_path).json
        assert (
            run("sd-load", tmp_path / report["files"][-1], "--json").json["format"]
            == report["format"]
        )
        return report["format"], report["files"]

    assert written("sd-strip-prefix", "-o", "a.safetensors") == ("safetensors", ["a.safetensors"])
    assert written("sd-convert", "-o", "b", "--format", "safetensors") == ("safetensors", ["b"])
    assert written("sd-convert", "-o", "c.bin") == ("zip", ["c.bin"])
    assert written("sd-convert", "-o", "d/") == ("zip", ["d/pytorch_model.bin"])
    run("sd-diff", source, tmp_path / "d")
    misleading = ["-o", tmp_path / "e.safetensors", "--format", "zip"]
    assert "would take a file" in run("sd-convert", source, *misleading, status=2).err
    assert "-i keeps" in run("sd-convert", tmp_path / "b", "-i", "--format=zip", status=2).err


def member(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("header", "size", "cause"),
    [
        ({"w": member()}, 7, "cut off"),
        ({"w": member()}, 9, "1 bytes follow"),
        ({"w": member(), "v": member()}, 8, "overlaps"),
        ({"w": member(offsets=(4, 12))}, 12, "hole"),
        ({"w": member(offsets=(8, 0))}, 8, "data_offsets"),
        ({"w": member(offsets=(0, 8.0))}, 8, "data_offsets"),
        ({"w": member(shape=(3,))}, 8, "do not match its size"),
        ({"w": member(shape=(-2, -1))}, 8, "negative"),
        ({"w": member(shape=(2**62, 2**62, 2))}, 8, "overflows"),
        ({"w": member(shape=(1,) * 65)}, 8, "at most 64"),
        ({"w": member(dtype="F6_E2M3")}, 8, "F6_E2M3"),
        ({"w": member(dtype=None)}, 8, "no dtype"),
        ({"w": member(dtype="F4", shape=(3,))}, 8, "whole bytes"),
        ({"w": 3}, 0, "'w'"),
        ({"__metadata__": {"a": 1}}, 0, "table of strings"),
        ('{"w": {}, "w": {}}', 0, "duplicate"),
        ('{"w": ', 0, "not valid JSON"),
    ],
)
def test_a_header_is_a_claim(header, size, cause, tmp_path):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    path = tmp_path / "bad.safetensors"
    path.write_bytes(struct.pack("<Q", len(text)) + text + bytes(size))
    err = run("sd-load", path, status=2).err
    assert "bad.safetensors" in err and cause in err


def test_every_truncation_is_refused(tmp_path):
    path = tmp_path / "cut.safetensors"
    save_file({"w": torch.ones(3)}, path)
    whole = path.read_bytes()
    for size in range(9, len(whole), 7):
        path.write_bytes(whole[:size])
        assert "cut off" in run("sd-load", path, status=2).err
