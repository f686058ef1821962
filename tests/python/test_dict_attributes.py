"""An attribute that someone set on a state dict is no key, so it must never become one."""

import pytest
import torch
from safetensors.torch import load_file
from support import run, save


@pytest.fixture
def model():
    return torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))


@pytest.fixture(params=[2, 4], ids=lambda protocol: f"protocol {protocol}")
def annotated(request, model, tmp_path):
    state = model.state_dict()
    state.note = "best so far"
    state.losses = torch.ones(4)
    return save(state, tmp_path / "annotated.pt", pickle_protocol=request.param)


def test_weights_only_loads_strictly(model, annotated, tmp_path):
    err = run("sd-convert", annotated, "--weights-only", "-o", tmp_path / "out.pt").err
    model.load_state_dict(torch.load(tmp_path / "out.pt"))
    assert all(f"'{name}' is left out: it is an attribute" in err for name in ("note", "losses"))


def test_safetensors_loads_strictly(model, annotated, tmp_path):
    assert "'losses' is left" in run("sd-convert", annotated, "-o", tmp_path / "a.safetensors").err
    model.load_state_dict(load_file(tmp_path / "a.safetensors"))


def test_it_fits_its_model_and_can_stand_for_it(model, annotated, tmp_path):
    plain = save(model.state_dict(), tmp_path / "plain.pt")
    run("sd-load", annotated, "--into", plain)
    run("sd-load", plain, "--into", annotated)


def test_renaming_keeps_attributes_and_is_not_misled_by_them(model, annotated):
    run("sd-add-prefix", annotated, "-i")
    assert "already" in run("sd-add-prefix", annotated, "-i", status=2).err
    state = torch.load(annotated, weights_only=False)
    assert list(state) == [f"module.{key}" for key in model.state_dict()]
    assert state.note == "best so far" and torch.equal(state.losses, torch.ones(4))
