"""sd-diff with three or more inputs finds the odd ranks out."""

import argparse
import collections
import json
import random
import resource

import numpy
import pytest
import torch
from support import FIXTURES, run, save


def model(drift=None, prefix="", layers=3):
    """drift maps a layer's number to what is added to its weight."""
    state = {}
    for layer in range(layers):
        weight = torch.full((2, 2), float(layer)) + (drift or {}).get(layer, 0)
        state[f"{prefix}fc{layer}.weight"] = weight
        state[f"{prefix}fc{layer}.bias"] = torch.zeros(2)
    return state


@pytest.fixture
def files(tmp_path):
    return lambda *values: [save(v, tmp_path / f"rank{i}.pt") for i, v in enumerate(values)]


def differ(*arguments):
    return run("sd-diff", *arguments, "--json", status=1).json


def as_listing(path, *options):
    listed = path.with_suffix(".json")
    listed.write_text(run("sd-load", path, "--json", *options).out)
    return listed


def test_formats_and_devices_do_not_count():
    names = [
        "prefix/plain.pt",
        "devices/mps.pt",
        "container/no_crc.pt",
        "constructed/rezipped_deflate.pt",
        "legacy/v1_1_dataparallel_cuda0.pth",
        "whole_model/dataparallel_cuda0.pt",
        "safetensors/dataparallel.safetensors",
        "sharded/bin",
    ]
    report = run("sd-diff", *(FIXTURES / n for n in names), "--ignore-prefix", "--json").json
    assert report["equal"] and report["outliers"] == [] and not report["tie"]
    assert report["groups"] == [list(range(8))] and report["tensors_compared"] == 10


def test_protocols_do_not_count():
    run("sd-diff", *(FIXTURES / f"container/protocol{n}.pt" for n in (2, 4, 5)))


@pytest.mark.parametrize("odd", range(3))
def test_no_rank_is_assumed_right(odd, files):
    inputs = files(*(model({1: 1e-6} if rank == odd else None) for rank in range(3)))
    report = differ(*inputs)
    assert report["outliers"] == [odd] and not report["tie"] and not report["equal"]
    assert report["groups"] == [[rank for rank in range(3) if rank != odd], [odd]]
    assert [(d["path"], d["kind"]) for d in report["differences"]] == [(["fc1.weight"], "value")]
    assert f"{odd}  {inputs[odd]}" in run("sd-diff", *inputs, status=1).out


@pytest.mark.parametrize("drifts", [(0, 0, 1, 1), (0, 1, 2), (0, 1, 2, 1, 2)])
def test_a_tie_is_a_tie(drifts, files):
    inputs = files(*(model({0: drift}) for drift in drifts))
    report = differ(*inputs)
    assert report["tie"] and report["outliers"] == []
    assert run("sd-diff", *inputs, status=1).out.startswith("a tie")


def test_a_largest_side_is_not_called_a_majority(files):
    report = differ(*files(*(model({0: drift}) for drift in (1, 0, 0, 2))))
    assert report["outliers"] == [0, 3] and "no majority" in report["verdict"]


def test_what_each_rank_has_of_its_own_does_not_hide_the_drift(files):
    inputs = files(*({"model": model({2: rank == 3}), "rank": rank} for rank in range(5)))
    report = differ(*inputs)
    assert report["outliers"] == [3] and report["tie"]
    assert differ(*inputs, "--ignore", "rank")["groups"] == [[0, 1, 2, 4], [3]]
    selected = differ(*inputs, "--select", "model")
    assert [d["path"] for d in selected["differences"]] == [["model", "fc2.weight"]]


def test_votes_match_a_plain_count(files):
    generator = random.Random(6)
    for _ in range(10):
        table = [generator.choices((0, 1, 2), (5, 2, 1), k=3) for _ in range(6)]
        inputs = files(*(model(dict(enumerate(drifts))) for drifts in table))
        outliers, tie = set(), False
        for column in zip(*table, strict=True):
            (winner, most), (_, second), *_ = [*collections.Counter(column).most_common(), (0, 0)]
            tie |= most == second
            outliers |= {i for i, drift in enumerate(column) if drift != winner and most > second}
        report = differ(*inputs)
        assert (report["outliers"], report["tie"]) == (sorted(outliers), tie)
        groups = {tuple(i for i in range(6) if table[i] == drifts) for drifts in table}
        assert set(map(tuple, report["groups"])) == groups


def cyclic(number):
    value = {"w": torch.ones(1), "items": [number]}
    value["self"] = value
    value["items"].append(value["items"])
    return value


def shared_many_times(leaf):
    for _ in range(100):
        leaf = [leaf, leaf]
    return leaf


ONE = torch.ones(2)
PAIRS = {
    "shape": (ONE, ONE[None]),
    "dtype": (torch.zeros(2), torch.zeros(2, dtype=torch.int32)),
    "signed zero": (torch.zeros(1), -torch.zeros(1)),
    "nan": (ONE * torch.nan, ONE * torch.nan),
    "strides": (torch.eye(2).t(), torch.eye(2)),
    "meta": (ONE, ONE.to("meta")),
    "scale": tuple(torch.quantize_per_tensor(ONE * 0, s, 0, torch.qint8) for s in (1.0, 2.0)),
    "missing": ({"a": ONE, "b": {"c": ONE, "d": ONE}}, {"a": ONE}),
    "unexpected": ({"a": ONE}, {"a": ONE, "b": {}}),
    "order": ({"a": ONE, "b": 1}, collections.OrderedDict(b=1, a=ONE)),
    "key type": ({1: ONE}, {"1": ONE}),
    "list or tuple": ([ONE], (ONE,)),
    "tensor or dict": ({"a": ONE}, {"a": {"b": ONE}}),
    "int or float": (1, 1.0),
    "int or bool": (1, True),
    "text or bytes": ("a", b"a"),
    "long text": ("a" * 999 + "b", "a" * 999 + "c"),
    "long list": ([*range(999), 0], [*range(999), 1]),
    "nesting": ([[1], 2], [[1, 2]]),
    "set order": ({0, 8}, {8, 0}),
    "dict order in a list": ([0, {"a": 1, "b": 2}], [0, {"b": 2, "a": 1}]),
    "swapped in a list": ([0, {"a": 1, "b": 2}], [0, {"a": 2, "b": 1}]),
    "array": (numpy.arange(999), numpy.arange(999) % 998),
    "numpy scalar": (numpy.float64(0.5), 0.5),
    "attribute": (argparse.Namespace(lr=1, seed=2), argparse.Namespace(seed=3, lr=1)),
    "class": (argparse.Namespace(lr=1), {"lr": 1}),
    "global": (torch.float32, torch.float16),
    "storage": (ONE.untyped_storage(), (2 * ONE).untyped_storage()),
    "equal cycles": (cyclic(1), cyclic(1)),
    "other cycles": (cyclic(1), cyclic(2)),
    "sharing": (shared_many_times(1), shared_many_times(2)),
    "prefix": (model(), model(prefix="module.")),
    "both names": ({"w": ONE, "module.w": -ONE}, {"module.w": -ONE, "w": ONE}),
    "both names swapped": ({"w": ONE, "module.w": -ONE}, {"module.w": ONE, "w": -ONE}),
    "statistic": ({"bn.running_mean": ONE}, {"bn.running_mean": -ONE}),
    "statistic's shape": ({"bn.running_var": ONE}, {"bn.running_var": ONE[:1]}),
    "ignored": ({"module.skip": ONE, "a": ONE}, {"skip": -ONE, "a": ONE}),
}


@pytest.mark.parametrize("name", PAIRS)
def test_judges_as_for_two_files(name, files):
    a, b = files(*PAIRS[name])
    for options in ((), ("--ignore-prefix", "--replicas", "--ignore", "module.skip")):
        two, many = (
            run("sd-diff", *inputs, *options, "--json", status=None).json
            for inputs in ((a, b), (a, b, a))
        )
        assert many["outliers"] == ([] if two["equal"] else [1])
        found = [
            sorted((d["path"], d["kind"]) for d in r["differences"])
            if name != "key type"
            else len(r["differences"])
            for r in (two, many)
        ]
        assert found[0] == found[1]


def test_wrappers_in_parameter_names(files):
    inputs = files(*({"param_names": [f"{prefix}fc.bias"]} for prefix in ("", "module.", "")))
    assert differ(*inputs)["outliers"] == [1]
    run("sd-diff", *inputs, "--ignore-prefix")


def test_batchnorm_statistics():
    inputs = [FIXTURES / f"distributed/ddp_rank{rank}.pt" for rank in (0, 1, 0)]
    assert run("sd-diff", *inputs, status=1).out.startswith("only BatchNorm statistics differ")
    assert "apart from 2 BatchNorm statistics" in run("sd-diff", *inputs, "--replicas").out


def test_a_bare_state_dict_stands_for_the_selection(files):
    inputs = files(model(), {"model": model()}, {"model": model({0: 1})})
    assert differ(*inputs, "--select", "model")["outliers"] == [2]
    assert (
        "there is no 'modle'" in run("sd-diff", *inputs[:1] * 3, "--select", "modle", status=2).err
    )


def test_listings_mix_with_files(files):
    inputs = files(*({"nets": [model({0: rank == 2})], "epoch": rank} for rank in range(4)))
    report = differ(inputs[0], *(as_listing(path, "--hash") for path in inputs[1:3]), inputs[3])
    assert report["groups"] == [[0, 1, 3], [2]] and report["tensors_only"] and not report["tie"]
    unhashed = as_listing(inputs[0])
    assert "has no hashes" in run("sd-diff", *[unhashed] * 3, status=2).err


def test_trouble(files):
    inputs = files(model(), model(), model())
    assert "cannot tell whether" in run("sd-diff", *inputs, "--rtol", "1e-5", status=2).err
    assert "gone.pt" in run("sd-diff", *inputs, "gone.pt", status=2).err


def test_text_from_a_file_stays_text(files):
    inputs = files(*({"\x1b[2J.w": ONE * (i == 1), "note": "\x1b" * (i == 1)} for i in range(3)))
    out = run("sd-diff", *inputs, status=1).out
    assert "\x1b" not in out and "\\x1b[2J" in out


def test_the_map_of_512_ranks(files, tmp_path):
    prefix = "transformer.encoder.blocks.attention."
    everywhere = dict.fromkeys(range(30), 1)
    drifts = (None, everywhere, {29: 2})
    good, bad, late = files(*(model(drift, prefix, 30) for drift in drifts))
    inputs = [bad if r == 17 else late if 128 <= r < 144 else good for r in range(512)]
    lines = run("sd-diff", *(p.name for p in inputs), cwd=tmp_path, status=1).out.splitlines()
    assert lines[0] == "17 of 512 inputs disagree with the majority"
    assert max(map(len, lines)) <= 80 and len(lines) < 70
    assert "    495 inputs: 0-16, 18-127, 144-511" in lines
    assert any(line.endswith("attention.fc0  .x" + "." * 30) for line in lines)
    assert any(line.endswith("attention.fc29  .x......X" + "." * 23) for line in lines)


def test_1000_inputs_need_few_open_files(files, tmp_path):
    good, bad = (path.read_bytes() for path in files(model(), model({0: 1})))
    for rank in range(1000):
        (tmp_path / f"r{rank}.pt").write_bytes(bad if rank in (0, 999) else good)
    names = sorted(f"r{rank}.pt" for rank in range(1000))
    result = run(
        "sd-diff",
        *names,
        "--json",
        cwd=tmp_path,
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)),
    )
    report = json.loads(result.out)
    assert [report["inputs"][i] for i in report["outliers"]] == ["r0.pt", "r999.pt"]
    assert "numbered as given" in result.err
