"""Two inputs, many inputs and listings agree on what is equal."""

import itertools

import numpy
import pytest
import torch
from support import run, save, save_legacy


def normed(mean):
    return {"bn.weight": torch.ones(2), "bn.running_mean": torch.tensor(mean)}


def as_listing(path):
    listed = path.with_suffix(".json")
    listed.write_text(run("sd-load", path, "--json", "--hash").out)
    return listed


@pytest.mark.parametrize("listed", [False, True], ids=["files", "listings"])
@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_a_statistic_that_is_not_finite_is_never_excused(bad, listed, tmp_path):
    means = {"ok": [0.0, 1.0], "drifted": [0.5, 1.0], "bad": [bad, 1.0], "worse": [bad, 2.0]}
    ok, drifted, broken, worse = (
        (as_listing if listed else lambda path: path)(save(normed(mean), tmp_path / f"{name}.pt"))
        for name, mean in means.items()
    )
    for inputs in (ok, drifted), (ok, ok, drifted):
        run("sd-diff", *inputs, "--replicas")
        assert "as is normal" in run("sd-diff", *inputs, status=1).out
    for inputs in (
        (ok, broken),
        (broken, ok),
        (broken, worse),
        (ok, ok, broken),
        (broken, worse, ok),
    ):
        for options in [], ["--replicas"]:
            assert "normal" not in run("sd-diff", *inputs, *options, status=1).out
    found = run("sd-diff", ok, broken, drifted, "--replicas", "--json", status=1).json
    assert found["outliers"] == [1]
    run("sd-diff", broken, broken, broken, "--replicas")


ONE = torch.ones(1)
LONG = tuple(range(600))
# No two of these are equal.
VALUES = [
    *({key: ONE} for key in [(1, 2), "(1, 2)", (1, "2"), b"x", "b'x'", "x", 1, "1", 1.5]),
    *({key: ONE} for key in [(*LONG, 1), (*LONG, 2), "\ud800", "\\ud800", float("inf"), "inf"]),
    {"a.module.b": ONE},
    {"module.a.b": ONE},
    *({"x": ONE, "y": value} for value in [[1], (1,), {1}, 1, True, 1.0, numpy.ones(1), "1", b"1"]),
]


def test_two_inputs_and_three_find_the_same_differences(tmp_path):
    paths = [save(value, tmp_path / f"{i}.pt") for i, value in enumerate(VALUES)]
    for a, b in itertools.combinations(paths, 2):
        run("sd-diff", a, b, "-q", status=1)
        assert run("sd-diff", a, b, a, "--json", status=1).json["outliers"] == [1], (a, b)


@pytest.mark.parametrize("index", range(len(VALUES)))
def test_the_protocol_makes_no_difference_and_a_listing_stands_in(index, tmp_path):
    a, b = (save(VALUES[index], tmp_path / f"{n}.pt", pickle_protocol=n) for n in (2, 4))
    for inputs in (a, b), (a, b, a), (a, as_listing(b)), (a, b, as_listing(b)):
        run("sd-diff", *inputs)


def test_keys_that_a_listing_spells_alike_are_missing_on_each_side(tmp_path):
    a, b = save({(1, 2): ONE}, tmp_path / "a.pt"), save({"(1, 2)": ONE}, tmp_path / "b.pt")
    found = run("sd-diff", a, a, b, "--json", status=1).json
    assert found["tensors_compared"] == 2
    assert sorted(dispute["kind"] for dispute in found["differences"]) == ["missing", "unexpected"]


def test_the_ragged_dimension_of_a_jagged_tensor_counts(tmp_path):
    values, offsets = torch.arange(16.0).reshape(4, 4), torch.tensor([0, 1, 4])
    a, b = (
        save(
            {"w": torch.nested.nested_tensor_from_jagged(values, offsets, jagged_dim=dimension)},
            tmp_path / f"{dimension}.pt",
        )
        for dimension in (1, 2)
    )
    for x, y in itertools.product([a, as_listing(a)], [b, as_listing(b)]):
        run("sd-diff", x, y, status=1)
        assert run("sd-diff", x, y, x, "--json", status=1).json["outliers"] == [1]
    for path in a, b:
        run("sd-diff", path, as_listing(path))
        run("sd-diff", path, as_listing(path), path)
    listed = as_listing(b)
    text = listed.read_text()
    listed.write_text(text.replace('"ragged_dimension": 2', '"ragged_dimension": "2"'))
    assert "not a whole number" in run("sd-diff", b, listed, status=2).err


def test_the_str_of_python_2_is_text(tmp_path):
    text = save_legacy([ONE, "word"], tmp_path / "text").read_bytes()
    (tmp_path / "old").write_bytes(text.replace(b"X\4\0\0\0word", b"U\4word"))
    assert (tmp_path / "old").stat().st_size < len(text)
    save([ONE, b"word"], tmp_path / "raw")
    for count in 1, 2:
        run("sd-diff", *[tmp_path / "old"] * count, tmp_path / "text")
        run("sd-diff", *[tmp_path / "old"] * count, tmp_path / "raw", status=1)


class Node:
    def __init__(self, graph):
        self.graph = graph


def test_keys_that_lead_to_the_whole_graph_reach_no_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(Node, "__module__", "__main__")
    monkeypatch.setattr("__main__.Node", Node, raising=False)
    graph = []
    graph.extend(Node(graph) for _ in range(3000))
    path = save({"x": ONE, "order": dict.fromkeys(graph, 0)}, tmp_path / "a.pt")
    run("sd-diff", path, path)
    run("sd-diff", path, path, path)
