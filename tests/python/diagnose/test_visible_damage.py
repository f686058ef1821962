"""Damage that sd-verify sees in a file without checksums never gets fresh ones from a save."""

import json

import pytest
import torch
from damage import overwritten, records, repair, serialize, verify, weights
from support import run

MODEL = weights(1, count=3)
EDITS = [(), ("--dtype", "float16"), ("--weights-only",)]


def convert(folder, source, *args, status):
    out = folder / "out.pt"
    out.unlink(missing_ok=True)
    result = run("sd-convert", source, "-o", out, *args, status=status)
    assert out.exists() == (status == 0)
    return result.err


def zeroed(data):
    return data[:-3101].ljust(len(data), b"\0")


@pytest.mark.parametrize("kind", ["legacy", "safetensors"])
def test_a_tail_of_zeros_is_refused_after_any_edit(tmp_path, kind):
    data = zeroed(serialize(MODEL, kind))
    verify(tmp_path, data, status=1)
    for edit in EDITS:
        assert "zero bytes" in convert(tmp_path, tmp_path / "checked.pt", *edit, status=2)
    assert len(repair(tmp_path, data, "--keep-doubtful", status=1)[1]) == len(MODEL)


def test_a_tail_of_zeros_in_a_shard(tmp_path):
    homes = {key: f"{i}.safetensors" for i, key in enumerate(MODEL)}
    for i, (key, name) in enumerate(homes.items()):
        data = serialize({key: MODEL[key]}, "safetensors")
        (tmp_path / name).write_bytes(zeroed(data) if i == 1 else data)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    assert "1.safetensors" in convert(tmp_path, index, "--dtype", "bfloat16", status=2)


@pytest.mark.parametrize(
    "last",
    [
        torch.zeros(5000),
        torch.cat([MODEL["layer0.weight"], torch.zeros(4, 50)]),
        torch.cat([MODEL["layer0.weight"], torch.zeros(4, 50)])[None],
        torch.cat([MODEL["layer0.weight"].flatten(), torch.zeros(47)]),
    ],
    ids=["all zero", "padded rows", "padded inner rows", "padded vector"],
)
def test_saved_zeros_are_not_refused(tmp_path, last):
    verify(tmp_path, serialize({**MODEL, "z": last}, "safetensors"), status=0)
    for edit in EDITS:
        convert(tmp_path, tmp_path / "checked.pt", *edit, status=0)


def test_an_overwritten_descriptor_in_a_zip_without_checksums(tmp_path):
    data = serialize(MODEL, "no_crc")
    verify(tmp_path, overwritten(data, records(data)["data/1"][1].stop - 500, bytes(516)), status=1)
    assert "data/1" in convert(tmp_path, tmp_path / "checked.pt", status=2)


def test_a_rebuilder_in_place_of_a_module_class(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())
    data = serialize(model, "legacy")
    damaged = data.replace(
        b"ctorch.nn.modules.activation\nReLU", b"ctorch._utils\n_rebuild_tensor_v2"
    )
    assert "malformed" in verify(tmp_path, damaged, status=1)["damaged"][0]["reason"]
    assert "malformed" in convert(tmp_path, tmp_path / "checked.pt", status=2)
