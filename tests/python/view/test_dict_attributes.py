"""An attribute that someone set on a state dict is no key, so it must never become one."""

import json
from collections import Counter, OrderedDict

import pytest
import torch
from safetensors.torch import load_file
from support import keys, run, save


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


def test_many_attributes_do_not_hide_a_state_dict(tmp_path):
    state = OrderedDict({"fc.weight": torch.ones(2, 2), "fc.bias": torch.ones(2)})
    state.epoch, state.step, state.seed = 1, 2, 3
    path = save({"model": state}, tmp_path / "m.pt")
    run("sd-add-prefix", path, "-i")
    assert list(torch.load(path)["model"]) == ["module.fc.weight", "module.fc.bias"]


def test_a_shard_with_attributes(model, annotated, tmp_path):
    index = tmp_path / "pytorch_model.bin.index.json"
    index.write_text(json.dumps({"weight_map": dict.fromkeys(model.state_dict(), annotated.name)}))
    before = annotated.read_bytes()
    run("sd-verify", index)
    assert "'note' of a shard would be lost" in run("sd-add-prefix", index, "-i", status=2).err
    assert annotated.read_bytes() == before
    assert "'losses' is left out" in run("sd-convert", index, "-o", f"{tmp_path}/out/").err
    assert keys(tmp_path / "out") == list(model.state_dict())
    run("sd-convert", index, "-o", tmp_path / "one.pt")
    joined = torch.load(tmp_path / "one.pt", weights_only=False)
    model.load_state_dict(joined)
    assert joined.note == "best so far"


class CounterFilledTwice:
    def __init__(self, later_key):
        self.later = [(later_key, torch.ones(2))]

    def __reduce__(self):
        first = {"a.weight": torch.ones(2), "b.weight": torch.ones(2)}
        return Counter, (first,), None, None, iter(self.later)


def test_entries_from_two_places_are_all_keys(tmp_path):
    path = save(CounterFilledTwice("c.weight"), tmp_path / "m.pt")
    run("sd-convert", path, "--weights-only", "-o", tmp_path / "out.pt")
    assert keys(path) == list(torch.load(tmp_path / "out.pt")) == list(torch.load(path))


def test_a_later_key_that_is_no_name_is_noticed(tmp_path):
    path = save(CounterFilledTwice(12345), tmp_path / "m.pt")
    assert "no model's state dict" in run("sd-load", path, "--into", path, status=2).err
