"""Weights and scales outside the state dict's tensors are kept, or the write is refused."""

import pickle
import shlex
import zipfile
from collections import OrderedDict
from types import SimpleNamespace

import numpy
import pytest
import torch
from damage import flipped, serialize, verify, weights
from support import FIXTURES, described, hashed, run, save
from torch import nn

FLOAT8 = torch.ones(4, 4).to(torch.float8_e4m3fn)
MODEL = {"fc.weight": torch.ones(2, 2), "fc.bias": torch.ones(2)}


def layer_with(weight, **attributes):
    layer = nn.Linear(4, 4)
    layer.weight = nn.Parameter(weight, requires_grad=False)
    vars(layer).update(attributes)
    return nn.Sequential(layer)


def four_bit_model():
    packed = torch.full((4, 1), float("nan"), dtype=torch.bfloat16)
    return layer_with(packed, quant_state=SimpleNamespace(absmax=torch.ones(1)))


LOSSES = {
    "an array among tensors": {**MODEL, "out.weight": numpy.ones(2, "f4")},
    "an array in the other byte order": {**MODEL, "out.weight": numpy.ones(2, ">f4")},
    "an average in a list": {"model": MODEL, "ema": {"shadow_params": [torch.ones(2, 2)]}},
    "an adapter in a list": {"model": MODEL, "lora": [torch.ones(2, 1), torch.ones(1, 2)]},
    "a table of scales": {"model": {"fc.weight": FLOAT8}, "scales": {"fc": torch.tensor(0.3)}},
    "a scale as an attribute": layer_with(FLOAT8, weight_scale=torch.tensor(0.3)),
    "a quant_state": four_bit_model(),
}


@pytest.mark.parametrize("kind", LOSSES)
def test_they_are_left_out_only_with_consent(kind, tmp_path):
    line = "sd-convert", save(LOSSES[kind], tmp_path / "in.pt"), "--weights-only", "-o", "out.pt"
    assert "would lack weights" in run(*line, cwd=tmp_path, status=2).err
    assert run(*line, "--skip-unsupported", "--json", cwd=tmp_path).json["left_out"]


def test_a_selection_says_that_an_average_is_not_wanted(tmp_path):
    path = save(LOSSES["an average in a list"], tmp_path / "in.pt")
    run("sd-convert", path, "--select", "model", "-o", tmp_path / "out.safetensors")
    assert hashed(tmp_path / "out.safetensors") == described(MODEL)


def test_arrays_are_a_model_beside_tensors_too(tmp_path):
    arrays = {key: tensor.numpy().copy() for key, tensor in MODEL.items()}
    path = save({"model": arrays, "pixel_mean": torch.ones(3)}, tmp_path / "in.pt")
    run("sd-convert", path, "-o", tmp_path / "out.safetensors")
    assert hashed(tmp_path / "out.safetensors") == described(MODEL)
    arrays["fc.bias"][0] = numpy.nan
    save({"model": arrays, "pixel_mean": torch.ones(3)}, path)
    run("sd-verify", path, "--finite", status=1)


SCALE = torch.tensor(0.123)
SCALED = {
    "attribute": layer_with(FLOAT8, weight_scale=SCALE),
    "factor": {"fc.weight": FLOAT8, "fc.weight_scaling_factor": SCALE},
    "table": {"model": {"fc.weight": FLOAT8}, "scales": {"fc.weight": SCALE.expand(4)}},
    "cache": {"attn.q.weight": FLOAT8, "attn.q.weight_scale": SCALE, "attn.k_scale": SCALE},
}


@pytest.mark.parametrize("kind", SCALED)
def test_no_cast_touches_a_scaled_weight_or_its_scale(kind, tmp_path):
    path = save(SCALED[kind], tmp_path / "in.pt")
    run("sd-convert", path, "--dtype", "bfloat16", "-o", tmp_path / "out.pt")
    changed = run("sd-diff", path, tmp_path / "out.pt", "--json", status=None).json["differences"]
    assert [item["path"] for item in changed] == [["0.bias"]] * (kind == "attribute")


def test_packed_bytes_in_a_whole_model_are_not_searched_for_nan(tmp_path):
    run("sd-verify", save(four_bit_model(), tmp_path / "in.pt"), "--finite")


def test_the_order_of_named_layers_counts(tmp_path):
    layers = [("fc", nn.Linear(2, 2)), ("act", nn.ReLU())]
    a = save(nn.Sequential(OrderedDict(layers)), tmp_path / "a.pt")
    b = save(nn.Sequential(OrderedDict(reversed(layers))), tmp_path / "b.pt")
    assert "__order__" in run("sd-diff", a, b, status=1).out


def test_one_of_several_nested_checkpoints_must_be_chosen(tmp_path):
    path = tmp_path / "nets.pkl"
    path.write_bytes(pickle.dumps([serialize(weights(0)), serialize(weights(1))]))
    run("sd-convert", path, "-o", tmp_path / "out.pt", status=2)
    run("sd-convert", path, "--member", "2", "-o", tmp_path / "out.pt")
    assert hashed(tmp_path / "out.pt") == described(weights(1))


def test_a_checkpoint_in_an_extra_record_is_named_and_kept(tmp_path):
    path = save(MODEL, tmp_path / "in.pt")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(archive.namelist()[0].replace("data.pkl", "ema.pt"), serialize(MODEL))
    unchecked = run("sd-diff", path, save(MODEL, tmp_path / "b.pt"), "--json").json["not_checked"]
    assert [item["file"] for item in unchecked] == ["ema.pt"]
    for options in "-o out.safetensors", "--format legacy -o out.pt":
        assert "ema.pt" in run("sd-convert", path, *options.split(), cwd=tmp_path, status=2).err


def test_a_script_with_a_misnamed_record_is_damaged(tmp_path):
    data = (FIXTURES / "not_checkpoints/torchscript.pt").read_bytes()
    name = data.rindex(b"__torch__.py.debug")
    verify(tmp_path, flipped(data, name), status=1)
    (tmp_path / "in.pt").write_bytes(flipped(data, data.rindex(b"__torch__.py", 0, name)))
    assert "code" in run("sd-convert", "in.pt", "-o", "out.pt", cwd=tmp_path, status=2).err


@pytest.mark.parametrize(
    "magic, offset", [(b"PK\6\6", 17), (b"PK\6\6", 25), (b"PK\6\7", 17), (b"PK\1\2", 35)]
)
def test_a_directory_that_claims_several_disks_is_damaged(magic, offset, tmp_path):
    data = serialize(MODEL)
    verify(tmp_path, flipped(data, data.rindex(magic) + offset), status=1)
    with pytest.raises(RuntimeError):
        torch.load(tmp_path / "checked.pt")
    run("sd-repair", "checked.pt", "-o", "out.pt", cwd=tmp_path)
    assert described(torch.load(tmp_path / "out.pt")) == described(MODEL)


def test_the_commands_for_appended_saves_keep_each(tmp_path):
    (tmp_path / "a.pt").write_bytes(serialize(weights(0)) + serialize(weights(1)))
    commands = run("sd-verify", "a.pt", "--json", cwd=tmp_path, status=1).json["commands"]
    assert len(commands) == 2
    for seed, line in enumerate(map(shlex.split, commands)):
        run(*line, cwd=tmp_path)
        assert hashed(tmp_path / line[-1]) == described(weights(seed))


def test_no_output_replaces_another_file_that_was_given(tmp_path):
    (tmp_path / "m").mkdir()
    for name in "m/pytorch_model.bin", "m/optimizer.pt", "a.pt", "b.pt":
        save(MODEL, tmp_path / name)
    for line in "sd-convert m -o m/optimizer.pt", "sd-repair a.pt --fill-from b.pt -o b.pt":
        run(*line.split(), "--force", cwd=tmp_path, status=2)


def test_a_name_must_not_promise_the_inputs_pickle(tmp_path):
    (tmp_path / "in.pkl").write_bytes(pickle.dumps(MODEL))
    assert "promises" in run("sd-convert", "in.pkl", "-o", "out.pkl", cwd=tmp_path, status=2).err
