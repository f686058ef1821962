"""Weights are told from training state, data sets and the scales of quantized layers."""

import pickle

import numpy
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from support import described, run, save
from torch import nn
from unusual import trained


def layer():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2))


def flat(state):
    return {f"optimizer.state.{n}.{k}": v for n, s in state["state"].items() for k, v in s.items()}


LAYOUTS = {
    "beside the weights": lambda weights, state: {**weights, "optimizer": state},
    "flat": lambda weights, state: {**weights, **flat(state)},
    "fastai": lambda weights, state: {
        "model": weights,
        "opt": {"hypers": [{"lr": 0.1}], "state": list(state["state"].values())},
    },
    "with RNG state": lambda weights, _: {"model": weights, "rng": {"cpu": torch.get_rng_state()}},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_training_state_is_no_part_of_the_model(layout, tmp_path):
    model = layer()
    state = trained(model).state_dict()
    path = save(LAYOUTS[layout](dict(model.state_dict()), state), tmp_path / "in.pt")
    report = run("sd-convert", path, "--weights-only", "-o", tmp_path / "out.pt", "--json").json
    assert described(torch.load(tmp_path / "out.pt")) == described(model.state_dict())
    assert report["left_out"]


def test_an_optimizer_from_a_distributed_checkpoint_finds_its_state(tmp_path):
    model = layer()
    saved = {"model": model.state_dict(), "optimizer": trained(model).state_dict()}
    dcp.save(saved, checkpoint_id=tmp_path / "in")
    run("sd-convert", tmp_path / "in", "-o", tmp_path / "out.pt")
    fresh = torch.optim.Adam(model.parameters())
    fresh.load_state_dict(torch.load(tmp_path / "out.pt")["optimizer"])
    assert all(fresh.state[p]["exp_avg"].shape == p.shape for p in model.parameters())
    run("sd-diff", tmp_path / "in", tmp_path / "out.pt")


def test_a_graph_data_set_is_no_model(tmp_path):
    graph = {"x": torch.rand(3, 2), "edge_index": torch.zeros(2, 4).long(), "y": torch.ones(3)}
    path = save(graph, tmp_path / "in.pt")
    assert run("sd-load", path, "--json").json["state_dicts"] == []
    run("sd-convert", path, "--weights-only", "-i", status=2)


def test_nested_state_dicts_are_one_model_when_selected(tmp_path):
    parts = {"encoder": layer().state_dict(), "head": {"inner": layer().state_dict()}}
    path = save({"model": parts, "step": 1}, tmp_path / "in.pt")
    run("sd-convert", path, "--select", "model", "-o", tmp_path / "out.safetensors")
    model = nn.ModuleDict({"encoder": layer(), "head": nn.ModuleDict({"inner": layer()})})
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "out.safetensors"))


def test_a_dict_of_numpy_arrays_is_a_model(tmp_path):
    weights = layer().state_dict()
    arrays = {key: numpy.asfortranarray(tensor.numpy()) for key, tensor in weights.items()}
    (tmp_path / "in.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "x"}))
    run("sd-convert", tmp_path / "in.pkl", "--weights-only", "-o", tmp_path / "out.pt")
    assert described(torch.load(tmp_path / "out.pt")) == described(weights)


QUANTIZED = {
    "float8": {
        "fc.weight": torch.ones(4, 4).to(torch.float8_e4m3fn),
        "fc.weight_scale_inv": torch.full((1, 1), 0.123),
    },
    "int8": {"fc.weight": torch.ones(4, 4, dtype=torch.int8), "fc.SCB": torch.full((4,), 0.123)},
    "nf4 in bfloat16": {
        "fc.weight": torch.full((4, 1), float("nan"), dtype=torch.bfloat16),
        "fc.weight.absmax": torch.full((1,), 0.123),
        "fc.weight.quant_map": torch.linspace(-1, 1, 16),
        "fc.weight.quant_state.bitsandbytes__nf4": torch.ones(9, dtype=torch.uint8),
    },
}


@pytest.mark.parametrize("kind", QUANTIZED)
def test_quantized_weights_and_their_scales_are_no_plain_numbers(kind, tmp_path):
    path = save({**QUANTIZED[kind], "norm.weight": torch.ones(4)}, tmp_path / "in.pt")
    run("sd-verify", path, "--finite")
    assert run("sd-convert", path, "--dtype", "float16", "-i", "--json").json["warnings"]
    result = torch.load(path)
    assert result.pop("norm.weight").dtype == torch.float16
    assert described(result) == described(QUANTIZED[kind])


def test_infinity_in_a_callback_is_a_remark(tmp_path):
    callbacks = {"ModelCheckpoint": {"best_model_score": torch.tensor(float("inf"))}}
    path = save({"state_dict": layer().state_dict(), "callbacks": callbacks}, tmp_path / "in.pt")
    report = run("sd-verify", path, "--finite", "--json").json
    assert [r["path"][-1] for r in report["remarks"]] == ["best_model_score"]
    assert "best_model_score" in report["warnings"][0]


def test_into_names_the_key_of_the_weights_and_counts_tied_names(tmp_path):
    model = nn.ModuleDict({"embed": nn.Embedding(4, 4), "head": nn.Linear(4, 4, bias=False)})
    model.head.weight = model.embed.weight
    target = save(model.state_dict(), tmp_path / "model.pt")
    path = save({"epoch": 1, "state_dict": model.state_dict()}, tmp_path / "in.pt")
    assert run("sd-load", path, "--into", target, "--json").json["selection"] == "state_dict"
    save({"embed.weight": model.embed.weight}, path)
    report = run("sd-load", path, "--into", target, "--json", status=1).json
    assert (report["missing"], report["tied"]) == (["head.weight"], 1)
    assert report["loaded"] == report["needed"]


def test_only_a_models_folder_gets_the_bare_state_dict(tmp_path):
    path = save({"model": layer().state_dict(), "epoch": 1}, tmp_path / "in.pt")
    assert "from_pretrained" in run("sd-convert", path, "-o", f"{tmp_path}/copy/").err
    run("sd-diff", path, tmp_path / "copy")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text("{}")
    run("sd-convert", path, "-o", f"{tmp_path}/model/")
    layer().load_state_dict(torch.load(tmp_path / "model/pytorch_model.bin"))
