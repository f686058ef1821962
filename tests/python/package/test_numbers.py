"""Statistics, trees and distances from Python."""

import copy

import pytest
import torch
from package import statedict
from support import run, save
from torch import nn


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)))


def test_stats_of_a_module_are_those_of_its_file(model, tmp_path):
    nn.init.zeros_(model[1].bias)
    found = statedict.stats(model, html=tmp_path / "page.html")
    listed = run("sd-load", save(model.state_dict(), tmp_path / "a.pt"), "--stats", "--json").json
    assert {key: own._asdict() for key, own in found.items()} == {
        entry["path"][0]: entry["stats"] for entry in listed["tensors"]
    }
    assert found.concerns == {"1.bias": ["all zeros"]} and "all zeros" in repr(found)
    assert '"all zeros"' in (tmp_path / "page.html").read_text()


def test_the_tree(model):
    tree = statedict.tree(model, depth=1)
    assert [branch[:3] for branch in tree.branches] == [("{0..2}", 0, 3)]
    assert repr(tree).endswith("Total: 6 tensors, 60 elements")


def test_distances(model, tmp_path):
    tuned = copy.deepcopy(model).double()
    tuned[2].weight.data *= 1.5
    found = statedict.diff(tuned, model, across_dtypes=True, html=tmp_path / "page.html")
    [difference] = found.differences
    assert (difference.rel_l2, difference.cosine) == pytest.approx((0.5, 1))
    assert found.unchanged == ["{0..1}.*", "2.bias"]
    assert found.layers[2] == ("2", 2, 1, difference.rel_l2)
    assert '"distance":0.5' in (tmp_path / "page.html").read_text()


def test_values(model, tmp_path):
    with statedict.open(save(model.state_dict(), tmp_path / "a.pt")) as weights:
        assert weights["0.weight"][1:].values_text() == repr(model[0].weight.detach()[1:])
