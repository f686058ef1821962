"""How far tensors are apart, judged by float64 in PyTorch."""

import itertools
import math

import pytest
import torch
from support import run, save


def differ(a, b, folder, *options, status=1):
    paths = save(a, folder / "a.pt"), save(b, folder / "b.pt")
    return run("sd-diff", *paths, "--json", *options, status=status).json


def check(found, a, b):
    a, b = a.double().flatten(), b.double().flatten()
    a, b = a / b.abs().max(), b / b.abs().max()
    assert found["rel_l2"] == pytest.approx(float((a - b).norm() / b.norm()), rel=1e-6)
    assert found["cosine"] == pytest.approx(float(a @ b / a.norm() / b.norm()), rel=1e-6)


def test_distances_agree_with_float64(tmp_path):
    torch.manual_seed(0)
    dtypes = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32]
    b = {f"{dtype} {n}": (9 * torch.randn(n)).to(dtype) for dtype in dtypes for n in (3, 70_001)}
    b |= {str(scale): torch.randn(999).double() * scale for scale in (1e-200, 1e200)}
    a = {key: value + value.roll(1) for key, value in b.items()}
    # The equal stretches count too, before the difference and in the other pieces.
    b["late"] = torch.randn(5_000_000)
    a["late"] = b["late"].index_fill(0, torch.tensor([3_000_000]), 5)
    b["offset"] = 1e9 + torch.randn(5000).double()
    a["offset"] = b["offset"] + 1e-4
    found = differ(a, b, tmp_path)
    assert len(found["differences"]) == len(a)
    for difference in found["differences"]:
        check(difference, a[difference["path"][0]], b[difference["path"][0]])
    assert differ(a, b, tmp_path, "--threads", "1") == found


def test_undefined_distances_are_null(tmp_path):
    ones, zeros = torch.ones(2), torch.zeros(2)
    a = {"from zero": ones, "to zero": zeros, "nan": torch.tensor([1, math.nan]), "c": ones * 1j}
    b = {"from zero": zeros, "to zero": ones, "nan": ones, "c": ones * 2j}
    found = [(*d["path"], d["rel_l2"], d["cosine"]) for d in differ(a, b, tmp_path)["differences"]]
    assert found == [
        ("nan", None, None),
        ("from zero", None, None),
        ("to zero", 1, None),
        ("c", None, None),
    ]


def test_ranking_layers_and_frozen_parts(tmp_path):
    torch.manual_seed(1)
    b = {f"h.{n}.{kind}": torch.randn(9) for n in range(8) for kind in ("weight", "bias")}
    b["h.7.weight"] *= 1e-3
    b["bn.num_batches_tracked"] = torch.tensor(1)
    moved = {"h.5.weight": 1.01, "h.6.weight": 1.1, "h.7.weight": 1.5, "h.7.bias": 1.001}
    moved["bn.num_batches_tracked"] = 9000
    a = {key: value * moved.get(key, 1) for key, value in b.items()} | {"h.4.new": torch.ones(1)}
    found = differ(a, b, tmp_path)
    order = ["h.4.new", "h.7.weight", "h.6.weight", "h.5.weight", "h.7.bias"]
    assert [d["path"][0] for d in found["differences"]] == [*order, "bn.num_batches_tracked"]
    layers = {layer["name"]: layer for layer in found["layers"]}
    x, y = (torch.cat([side["h.7.weight"], side["h.7.bias"]]).double() for side in (a, b))
    assert layers["h.7"]["rel_l2"] == pytest.approx(float((x - y).norm() / y.norm()))
    assert layers["h.0"] == {"name": "h.0", "tensors": 2, "changed": 0, "rel_l2": 0}
    unchanged = {group["name"]: group["tensors"] for group in found["unchanged"]}
    assert unchanged == {"h.{0..3}.*": 8, "h.4.weight": 1, "h.{4..6}.bias": 3}
    report = run("sd-diff", tmp_path / "a.pt", tmp_path / "b.pt", status=1).out
    assert "By layer" in report and "Unchanged: 12 tensors\n  h.{0..3}.*\n" in report


def test_across_dtypes(tmp_path):
    torch.manual_seed(2)
    dtypes = [torch.float8_e5m2, torch.float16, torch.bfloat16, torch.float32, torch.float64]
    pairs = list(itertools.permutations(dtypes, 2))
    exact, rough = torch.tensor([1.5, math.nan, math.inf, 0.0] * 5), torch.randn(40_001).double()
    a = {str(pair): exact.to(pair[0]) for pair in pairs}
    b = {str(pair): exact.where(exact != 0, -0.0).to(pair[1]) for pair in pairs}
    assert {d["kind"] for d in differ(a, b, tmp_path)["differences"]} == {"dtype"}
    assert "equal in value" in differ(a, b, tmp_path, "--across-dtypes", status=0)["verdict"]

    a, b = ({str(pair): rough.to(pair[side]) for pair in pairs} for side in (0, 1))
    a["big"], b["big"] = (big := torch.randn(2_500_000)).half(), big
    for found in differ(a, b, tmp_path, "--across-dtypes")["differences"]:
        x, y = (side[found["path"][0]].double() for side in (a, b))
        assert (found["count"], found["max_abs"]) == ((x != y).sum(), (x - y).abs().max())
        check(found, x, y)
    differ(a, b, tmp_path, "--across-dtypes", "--rtol", "0.2", "--atol", "1e-4", status=0)


def test_across_dtypes_has_its_bounds(tmp_path):
    found = differ({"w": torch.ones(2).int()}, {"w": torch.ones(2)}, tmp_path, "--across-dtypes")
    assert found["differences"][0]["kind"] == "dtype"
    path, listing = tmp_path / "a.pt", tmp_path / "a.json"
    listing.write_text(run("sd-load", path, "--json", "--hash", "--stats").out)
    run("sd-diff", path, listing)
    for others in ([listing], [path, path]):
        assert "hashes" in run("sd-diff", path, *others, "--across-dtypes", status=2).err


def test_one_part_of_a_file_against_another(tmp_path):
    weights = {"fc.weight": torch.ones(4)}
    content = {"model": weights, "ema": {"fc.weight": torch.ones(4) * 1.25}}
    found = differ(content, content, tmp_path, "--select", "ema", "--select-b", "model")
    assert [(d["path"], d["rel_l2"]) for d in found["differences"]] == [
        (["ema", "fc.weight"], 0.25)
    ]
    differ(weights, content, tmp_path, "--select-b", "model", status=0)
    differ(content, weights, tmp_path, "--select", "model", "--select-b", "", status=0)
    assert "nowhere" in str(differ(weights, content, tmp_path, "--select-b", "nowhere", status=2))
