"""sd-load --stats, --values and --tree, judged by PyTorch."""

import math
import os
import random
import subprocess

import pytest
import torch
from support import BUILD, run, save
from torch import nn

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e4m3fn]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64, torch.bool]


def stats_of(path, *options):
    tensors = run("sd-load", path, "--stats", "--json", *options).json["tensors"]
    return {entry["path"][-1]: entry["stats"] for entry in tensors}


def check(stats, tensor):
    values = tensor.abs() if tensor.is_complex() else tensor
    values = values.double().flatten()
    finite = values[values.isfinite()]
    counts = [int(mask.sum()) for mask in (values == 0, values.isnan(), values.isinf())]
    assert [stats["zeros"], stats["nan"], stats["inf"]] == counts
    if not len(finite):
        assert [stats[name] for name in ("min", "max", "mean", "std", "l2")] == [None] * 4 + [0]
        return
    # PyTorch's own squares would overflow or vanish at the ends of float64.
    scale = 2.0 ** math.frexp(finite.abs().max())[1]
    scaled = finite / scale
    expected = {"min": scaled.min(), "max": scaled.max(), "mean": scaled.mean()}
    expected |= {"std": scaled.std(correction=0), "l2": scaled.norm()}
    for name, value in expected.items():
        assert stats[name] / scale == pytest.approx(float(value), rel=1e-6, abs=1e-15), name


def test_every_kind_of_tensor_agrees_with_float64(tmp_path):
    torch.manual_seed(1)
    spoiled = torch.randn(5000)
    spoiled[[0, 7, 4999]] = torch.tensor([math.nan, -math.inf, math.inf])
    tensors = {
        **{f"{dtype} {n}": torch.randn(n).to(dtype) for dtype in FLOATS for n in (1, 13, 5003)},
        **{str(dtype): torch.randint(0, 100, (999,)).to(dtype) for dtype in INTEGERS},
        "far from zero": 1e9 + torch.randn(100_000, dtype=torch.float64) * 1e-3,
        "far in float32": 1e4 + torch.randn(100_000) * 1e-2,
        "several pieces": torch.randn(5_000_001) + torch.linspace(0, 9, 5_000_001),
        "huge": torch.randn(3000, dtype=torch.float64) * 1e300,
        "tiny": torch.randn(3000, dtype=torch.float64) * 1e-300,
        "transposed": torch.randn(70, 90).t(),
        "complex": torch.randn(100, dtype=torch.complex128),
        "spoiled": spoiled,
        "only NaN": torch.full((9,), math.nan),
        "empty": torch.zeros(0, 3),
        "sparse": torch.eye(40).to_sparse(),
        "quantized": torch.quantize_per_tensor(torch.randn(300), 0.05, 3, torch.qint8),
    }
    path = save(tensors, tmp_path / "all.pt")
    found = stats_of(path)
    for name, tensor in tensors.items():
        check(found[name], tensor.dequantize() if tensor.is_quantized else tensor.to_dense())
    assert stats_of(path, "--threads", "1") == found


def test_histograms(tmp_path):
    torch.manual_seed(2)
    small = torch.randn(9000, dtype=torch.float64)
    # A sample at a fixed step would see only one of the columns.
    columns = torch.arange(64.0).repeat(16384, 1)
    found = stats_of(save({"small": small, "columns": columns}, tmp_path / "a.pt"))
    assert found["small"]["histogram"] == small.histc(32).tolist()
    assert found["columns"]["histogram"] == pytest.approx([512] * 32, rel=0.1)


def test_what_looks_wrong_is_listed(tmp_path):
    tensors = {
        "NaN": torch.tensor([1, math.nan]),
        "infinity": torch.tensor([1, -math.inf]),
        "all zeros": torch.zeros(3),
        "too large for float16": torch.tensor([1, -65520.0]),
        "too small for float16": torch.tensor([0, 2.0**-25]),
    }
    fine = {"edge": torch.tensor([65519.0, 1e-30]), "counter": torch.tensor(0)}
    unseen = {"meta": torch.empty(2, device="meta")}
    path = save(tensors | fine | unseen, tmp_path / "a.pt")
    found = {name: stats and stats["concerns"] for name, stats in stats_of(path).items()}
    assert found == {name: [name] for name in tensors} | {"edge": [], "counter": [], "meta": None}
    report = run("sd-load", path, "--stats").out
    assert all(f"Look at these ({name})" in report for name in tensors)
    assert "1 part not checked" in report and "nothing looks wrong" not in report


@pytest.mark.parametrize("options", [["--stats"], ["--values"], ["--values", "--json"]])
def test_damaged_data_is_not_shown(options, tmp_path):
    path = save({"w": torch.full((5000,), 1.5)}, tmp_path / "a.pt")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    done = run("sd-load", path, *options, status=1)
    assert "checksum" in done.err and "1.5" not in done.out


def random_tensor(rng):
    shape = [rng.choice([0, 1, 2, 3, 7, 7, 12, 40]) for _ in range(rng.randrange(4))]
    values = torch.randn(shape, dtype=torch.float64) * rng.choice([1e-6, 1, 1, 50, 1e9])
    values = rng.choice([values, values, values.round(), values + 100, values * 0])
    if values.numel() > 2 and rng.random() < 0.2:
        values.view(-1)[:2] = torch.tensor([math.nan, -math.inf])
    dtype = rng.choice([*FLOATS[:4], *INTEGERS, torch.complex64])
    return (values + 1j * values.cos()).to(dtype) if dtype.is_complex else values.to(dtype)


def test_values_print_as_in_pytorch(tmp_path):
    rng = random.Random(3)
    torch.manual_seed(3)
    tensors = {f"t{i}": random_tensor(rng) for i in range(300)}
    path = save(tensors, tmp_path / "a.pt")
    expected = "".join(f"{name}:\n{tensor!r}\n" for name, tensor in tensors.items())
    assert run("sd-load", path, "--values").out.splitlines() == expected.splitlines()


def test_one_value(tmp_path):
    long = torch.arange(2000) + 2**60
    content = {"step": torch.tensor(7.0), "epoch": 3, "long": long}
    path = save(content | {"odd": torch.tensor([[0.1, math.nan]])}, tmp_path / "a.pt")
    assert run("sd-load", path, "--values", "--select", "step").out == "tensor(7.)\n"
    assert run("sd-load", path, "--values", "--select", "epoch").out == "3\n"
    full = run("sd-load", path, "--values", "--full", "--select", "long").out
    assert torch.equal(eval(full, {"tensor": torch.tensor}), long)
    data = [entry["data"] for entry in run("sd-load", path, "--values", "--json").json["tensors"]]
    assert data == [7.0, long.tolist(), [[float(torch.tensor(0.1)), "nan"]]]


def test_the_tree_folds_only_layers_that_are_alike(tmp_path):
    model = nn.Module()
    model.embed = nn.Embedding(10, 4)
    model.layers = nn.ModuleList(nn.Linear(4, 8 if i == 2 else 4) for i in range(12))
    model.head = nn.Linear(4, 10, bias=False)
    model.head.weight = model.embed.weight
    path = save({"model": model.state_dict(), "epoch": 1}, tmp_path / "a.pt")
    report = run("sd-load", path, "--depth", "3").out
    assert [" ".join(line.split()) for line in report.splitlines()[3:9]] == [
        "model 26 tensors 340 1.4 KB",
        "embed.weight float32 [10, 4] 40 160 bytes",
        "layers 24 tensors 260 1.0 KB",
        "{0..1,3..11} 11 x 2 tensors 220 880 bytes",
        "2 2 tensors 40 160 bytes",
        "head.weight float32 [10, 4], tied 40 160 bytes",
    ]
    assert f"Distinct: {sum(p.numel() for p in model.parameters())} elements" in report


def test_reports_fit_80_columns(tmp_path):
    keys = ["model.language_model.layers.0." + "block_sparse_moe." * 6 + "w", "x" * 200, "重" * 70]
    a = {key + end: torch.randn(3, 4) * 1e6 for key in keys for end in (".a", ".b", ".c")}
    b = {key: value if key.endswith("c") else value + 1 for key, value in a.items()}
    save(a, tmp_path / "a.pt"), save(b, tmp_path / "b.pt")
    lines = run("sd-diff", "a.pt", "b.pt", status=1, cwd=tmp_path).out.splitlines()
    for option in ("--stats", "--tree", "--values"):
        lines += run("sd-load", "a.pt", option, cwd=tmp_path).out.splitlines()
    assert max(len(line) + line.count("重") for line in lines) <= 80


def test_a_terminal_gets_histograms(tmp_path):
    path = save({"w": torch.arange(64.0)}, tmp_path / "a.pt")
    ours, theirs = os.openpty()
    subprocess.run([BUILD / "bin/sd-load", path, "--stats"], stdout=theirs, check=True)
    assert "█" * 8 in os.read(ours, 4096).decode()
    assert "█" not in run("sd-load", path, "--stats").out
