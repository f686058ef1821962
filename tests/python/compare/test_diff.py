"""sd-diff of two files."""

import argparse
import math
import random
from collections import OrderedDict

import corpus_lib
import numpy
import pytest
import torch
from support import FIXTURES, run, save, save_legacy

PLAIN = FIXTURES / "prefix/plain.pt"
RANKS = [FIXTURES / f"distributed/ddp_rank{rank}.pt" for rank in (0, 1)]


@pytest.fixture
def diff(tmp_path):
    """The differences between two values, whose presence must agree with the exit status."""

    def compare(a, b, *options):
        files = save(a, tmp_path / "a.pt"), save(b, tmp_path / "b.pt")
        result = run("sd-diff", *files, "--json", *options, status=None)
        assert result.status == (not result.json["equal"]) == bool(result.json["differences"])
        return result.json["differences"]

    return compare


def outline(differences):
    return [(*difference["path"], difference["kind"]) for difference in differences]


def verdict(*args, status=1):
    return run("sd-diff", *args, status=status).out.splitlines()[0]


@pytest.mark.parametrize(
    "a, b",
    [
        ("prefix/dataparallel.pt", "container/no_crc.pt"),
        ("prefix/plain.pt", "devices/mps.pt"),
        ("prefix/dataparallel.pt", "tensors/parameters_mixed_requires_grad.pt"),
        ("prefix/dataparallel.pt", "constructed/rezipped_deflate.pt"),
        ("prefix/dataparallel.pt", "legacy/v1_1_dataparallel_cuda0.pth"),
        ("prefix/dataparallel.pt", "whole_model/dataparallel_cuda0.pt"),
        ("container/protocol2.pt", "container/protocol4.pt"),
        ("container/protocol2.pt", "container/protocol5.pt"),
    ],
)
def test_the_container_does_not_count(a, b):
    assert verdict(FIXTURES / a, FIXTURES / b, status=0).startswith("equal, bit for bit")


def test_layout_order_and_dict_type_do_not_count(diff):
    w = torch.arange(12.0).reshape(3, 4)
    other = OrderedDict(b=w.clone(), a=w.t().contiguous().t(), s={3, 2, 1})
    assert diff({"s": {1, 2, 3}, "a": w, "b": w}, other) == []


def test_the_verdicts(tmp_path):
    assert verdict(PLAIN, FIXTURES / "prefix/dataparallel.pt") == (
        "same values; B's keys have the prefix module."
    )
    assert verdict(*RANKS) == "only BatchNorm statistics differ, as is normal between DDP ranks"
    buffers = save(dict(corpus_lib.net().named_buffers()), tmp_path / "replica.pt")
    assert verdict(PLAIN, buffers) == (
        "B holds buffers but no parameters, like a state_dict() taken inside a DataParallel replica"
    )
    assert verdict(buffers, PLAIN).startswith("A holds buffers")
    other = save(corpus_lib.net(2).state_dict(), tmp_path / "other.pt")
    assert verdict(PLAIN, other) == "9 of 10 tensors differ"


def test_replicas_excuses_only_the_statistics(diff):
    run("sd-diff", *RANKS, "--replicas")
    a, b = ({"bn.running_var": torch.tensor(x), "bn.weight": torch.tensor(x)} for x in (1.0, 2.0))
    assert outline(diff(a, b, "--replicas")) == [("bn.weight", "value")]


@pytest.mark.parametrize("name", ["dataparallel_twice", "compiled", "compiled_of_dataparallel"])
def test_a_wrapper_is_one_difference(name):
    files = PLAIN, FIXTURES / f"prefix/{name}.pt"
    assert outline(run("sd-diff", *files, "--json", status=1).json["differences"]) == [("prefix",)]
    run("sd-diff", *files, "--ignore-prefix")


def test_values_are_compared_across_a_wrapper(diff):
    a = {"module.w": torch.ones(2), "w": torch.ones(2)}
    b = {"module.module.w": torch.ones(2), "module.w": torch.zeros(2)}
    assert outline(diff(a, b)) == [("w", "value"), ("prefix",)]


def test_each_kind_worst_first(diff):
    x = torch.zeros(2)
    a = {"small": x + 90, "large": x, "shape": x, "dtype": x, "gone": x, "epoch": 1}
    b = {"small": x + 99, "large": x + 2, "shape": x[:1], "dtype": x.half(), "new": x, "epoch": 2}
    assert outline(diff(a, b)) == [
        ("shape", "shape"),
        ("dtype", "dtype"),
        ("gone", "missing"),
        ("new", "unexpected"),
        ("large", "value"),
        ("small", "value"),
        ("epoch", "value"),
    ]


@pytest.mark.parametrize(
    "dtype",
    "float64 float32 float16 bfloat16 float8_e4m3fn int64 int8 uint16 complex64".split(),
)
def test_the_measures_match_pytorch(dtype, diff):
    generator = torch.Generator().manual_seed(1)
    a = torch.rand(1500, 1500, generator=generator) * 50 + 1
    b = torch.where(torch.rand(a.shape, generator=generator) < 1e-4, a * 2, a)
    a, b = a.to(getattr(torch, dtype)), b.to(getattr(torch, dtype))
    [found] = diff(a, b.t().contiguous().t())
    x, y = (t.to(torch.complex128).flatten() for t in (a, b))
    gaps = (x - y).abs()
    assert (found["count"], found["first_index"]) == (gaps.count_nonzero(), gaps.nonzero()[0])
    assert found["first_position"] == list(divmod(found["first_index"], 1500))
    assert found["max_abs"] == gaps.max()
    assert found["max_rel"] == pytest.approx((gaps / y.abs()).max().item(), rel=1e-12)


def test_bits_count_where_numbers_do_not(diff):
    nan = torch.tensor([math.nan])
    assert diff(nan, nan.clone()) == []
    for a, b in [(nan, -nan), (torch.tensor([0.0]), torch.tensor([-0.0]))]:
        assert diff(a, b)[0]["count"] == 1
        assert diff(a, b, "--atol", "0") == []
    large = torch.tensor([2**60])
    assert diff(large, large + 1, "--atol", "0.5")[0]["max_abs"] == 1


def test_tolerances_agree_with_isclose(diff):
    rng = random.Random(3)
    special = [0.0, -0.0, math.inf, -math.inf, math.nan, 1.0, 1.05, -1.0, 1e-9]
    a, b = (torch.tensor([rng.choice(special) for _ in range(4000)]) for _ in range(2))
    for rtol, atol in [(0.049, 0), (0, 1e-8), (0.1, 0.1), (3, 0)]:
        [found] = diff(a, b, "--rtol", str(rtol), "--atol", str(atol))
        assert found["count"] == (~torch.isclose(a, b, rtol, atol, equal_nan=True)).sum()


def test_equal_checksums_do_not_stand_in_for_the_bytes(tmp_path):
    first = save(torch.full((100,), 0x41, dtype=torch.uint8), tmp_path / "a.pt")
    (tmp_path / "b.pt").write_bytes(first.read_bytes().replace(b"A" * 100, b"A" * 99 + b"B"))
    run("sd-diff", first, tmp_path / "b.pt", status=1)


def test_scales_count(diff):
    a, b = (torch.quantize_per_tensor(torch.full((2,), s), s, 0, torch.qint8) for s in (1.0, 2.0))
    assert torch.equal(a.int_repr(), b.int_repr()) and "scales" in diff(a, b)[0]["remark"]


@pytest.mark.parametrize(
    "a, b, path",
    [
        ({"g": [{"lr": 0.1}]}, {"g": [{"lr": 0.2}]}, ["g", 0, "lr"]),
        (argparse.Namespace(n=1), argparse.Namespace(n=2), ["n"]),
        ({"x": list(range(100))}, {"x": list(range(1, 101))}, ["x"]),
        ({"x": [1, [2]]}, {"x": [1, [2, 3]]}, ["x"]),
        ({"x": numpy.zeros(3)}, {"x": numpy.ones(3)}, ["x"]),
        ({"x": {1, 2}}, {"x": {1, 3}}, ["x"]),
        ({"x": [1]}, {"x": (1,)}, ["x"]),
        ({"x": "a"}, {"x": b"a"}, ["x"]),
        ({"x": 1}, {"x": torch.tensor(1)}, ["x"]),
        ({"x": argparse.Namespace()}, {"x": corpus_lib.Config()}, ["x"]),
        ({"x": torch.ones(1)}, {"x": torch.ones(1, device="meta")}, ["x"]),
    ],
)
def test_other_values_count(a, b, path, diff):
    assert diff(a, a) == []
    assert outline(diff(a, b)) == [(*path, "value")]


def test_ignore_takes_keys_and_paths(diff):
    a, b = ({"m": {"module.fc.w": torch.tensor(x)}, "opt": {"lr": x}, "n": x} for x in (1.0, 2.0))
    assert outline(diff(a, b, "--ignore", "fc.*", "--ignore", "opt/*")) == [("n", "value")]


def test_select_takes_a_bare_state_dict_for_the_part(tmp_path):
    nested = save_legacy({"epoch": 1, "net": torch.load(PLAIN)}, tmp_path / "x.pt")
    assert "--select" in run("sd-diff", nested, PLAIN, status=1).err
    run("sd-diff", nested, PLAIN, "--select", "net")
    run("sd-diff", nested, PLAIN, "--select", "nothing", status=2)


@pytest.mark.parametrize("place", [0, 40_000, 99_999])
@pytest.mark.parametrize("damaged", ["a", "b", "ab", ""])
def test_each_side_has_its_own_crc_checked(damaged, place, tmp_path):
    """One CRC is computed for both sides up to their first difference."""
    weight = torch.ones(100_000)
    weight[place] = 3
    paths = [save({"w": weight}, tmp_path / "a.pt"), tmp_path / "b.pt"]
    weight[place] = 3 if damaged else 5
    save({"w": weight}, paths[1])
    for path in (path for path in paths if path.stem in damaged):
        path.write_bytes(path.read_bytes().replace(b"\0\0\x40\x40", b"\0\0\x41\x40"))
    result = run("sd-diff", *paths, status=None)
    lines = [line for line in result.err.splitlines() if "checksum" in line or "CRC" in line]
    assert [path.stem for path in paths if str(path) in "".join(lines)] == list(damaged[:1]), result
