"""statedict.load_into."""

import pytest
import safetensors.torch
import torch
from package import statedict
from support import run, save, snapshot
from torch import nn


class Net(nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.norm = nn.BatchNorm1d(4)
        self.head = nn.Linear(4, classes)
        self.decoder = nn.Linear(4, 5, bias=False)
        self.decoder.weight = self.embed.weight


def same(a, b):
    return snapshot(a.state_dict(), layout=False) == snapshot(b.state_dict(), layout=False)


@pytest.mark.parametrize("prefix", ["", "module.", "model._orig_mod."])
@pytest.mark.parametrize("wrap", [lambda model: model, nn.DataParallel])
def test_it_unwraps_and_fits(prefix, wrap, tmp_path):
    trained, model = Net(), Net()
    weights = trained.state_dict(prefix=prefix)
    path = save({"epoch": 3, "state_dict": weights}, tmp_path / "a.pt", "cuda:3")
    address = model.head.weight.data_ptr()
    assert repr(statedict.load_into(wrap(model), path)).startswith("Loaded 9 tensors")
    assert same(model, trained) and model.head.weight.data_ptr() == address


def test_a_tied_weight_that_was_stored_once(tmp_path):
    trained, model = Net(), Net()
    safetensors.torch.save_model(trained, tmp_path / "a.safetensors")
    assert len(statedict.load_into(model, tmp_path / "a.safetensors").tied) == 1
    assert same(model, trained)


def test_a_model_on_the_meta_device_gets_the_tensors(tmp_path):
    trained = Net()
    with torch.device("meta"):
        model = Net().half()
    statedict.load_into(model, save(trained.state_dict(), tmp_path / "a.pt"))
    assert same(model, trained.half()) and model.decoder.weight is model.embed.weight


def test_a_misfit_has_the_tools_report_and_changes_nothing(tmp_path):
    model = Net(classes=7)
    path = save(Net().state_dict(), tmp_path / "a.pt")
    target = save(model.state_dict(), tmp_path / "model.pt")
    with pytest.raises(statedict.FitError) as caught:
        statedict.load_into(model, path)
    report = run("sd-load", path, "--into", target, status=1).out.split("\n\n")[0].splitlines()[1:]
    assert report and all(line in str(caught.value) for line in report)
    assert statedict.diff(model, target).equal


def test_no_weight_is_dropped_unasked(tmp_path):
    trained, model = Net(), Net()
    path = save({**trained.state_dict(), "aux.weight": torch.ones(9)}, tmp_path / "a.pt")
    with pytest.raises(statedict.FitError, match="aux.weight"):
        statedict.load_into(model, path)
    assert statedict.load_into(model, path, ignore_unexpected=True).ignored == ["aux.weight"]
    assert same(model, trained)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
def test_a_failure_halfway_is_undone(failure, tmp_path):
    def fail(*_):
        raise failure

    model = Net()
    before = snapshot(model.state_dict())
    model.head.register_load_state_dict_pre_hook(fail)
    with pytest.raises((KeyboardInterrupt, statedict.FitError)):
        statedict.load_into(model, save(Net().state_dict(), tmp_path / "a.pt"))
    assert snapshot(model.state_dict()) == before
