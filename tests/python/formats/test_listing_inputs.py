"""The JSON of sd-load stands in for the checkpoint that it describes."""

import codecs
import json

import pytest
import torch
from support import FIXTURES, expected, listing, run, save

PLAIN = FIXTURES / "prefix/plain.pt"
FOLDERS = ("prefix", "training", "roots", "tensors", "devices", "whole_model", "legacy")
CHECKPOINTS = sorted(
    f"{folder}/{path.name.removesuffix('.expected.json')}"
    for folder in FOLDERS
    for path in (FIXTURES / folder).glob("*.expected.json")
)
FIELDS = ("path", "dtype", "shape", "device", "sha256", "scale", "zero_point", "axis")


def write_listing(source, path, *options):
    path.write_text(run("sd-load", source, "--json", *options).out)
    return path


def essentials(tensors):
    return [[tensor.get(field) for field in FIELDS] for tensor in tensors]


@pytest.fixture(scope="module")
def text():
    return run("sd-load", PLAIN, "--json", "--hash").out


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_listing_stands_for_its_checkpoint(name, tmp_path):
    source = FIXTURES / name
    listed = write_listing(source, tmp_path / "l.json", "--hash")
    original = json.loads(listed.read_text())
    again = run("sd-load", listed, "--json", "--hash").json
    assert again["format"] == "listing"
    assert essentials(again["tensors"]) == essentials(original["tensors"])
    assert again["state_dicts"] == original["state_dicts"]
    for pair in ((source, listed), (listed, source), (listed, listed)):
        report = run("sd-diff", *pair, "--json").json
        assert report["tensors_compared"] == len(original["tensors"] + original["other_tensors"])


@pytest.mark.parametrize("name", [n for n in CHECKPOINTS if "sparse" not in n and "nest" not in n])
def test_a_listing_that_pytorch_computed_is_equal(name):
    report = run("sd-diff", FIXTURES / name, FIXTURES / f"{name}.expected.json", "--json").json
    assert report["tensors_compared"] == len(expected(FIXTURES / name))


def test_optimizer_state_is_no_state_dict_even_without_its_groups():
    source = FIXTURES / "training/weights_only_safe.pt"
    found = run("sd-load", f"{source}.expected.json", "--json").json["state_dicts"]
    assert found == run("sd-load", source, "--json").json["state_dicts"]


def test_each_kind_of_difference(tmp_path):
    one = torch.ones(2)
    a = {"value": one, "shape": one, "dtype": one, "gone": one, "same": [one], "epoch": 1}
    b = {"value": -one, "shape": one[:1], "dtype": one.half(), "new": one, "same": (one,)}
    listed = write_listing(save(b, tmp_path / "b.pt"), tmp_path / "b.json", "--hash")
    report = run("sd-diff", save(a, tmp_path / "a.pt"), listed, "--json", status=1).json
    found = {d["path"][0]: d for d in report["differences"]}
    assert {key: d["kind"] for key, d in found.items()} == {
        "value": "value",
        "shape": "shape",
        "dtype": "dtype",
        "gone": "missing",
        "new": "unexpected",
    }
    assert found["value"]["count"] is None and report["tensors_only"]


def test_scales_count(tmp_path):
    a, b = (torch.quantize_per_tensor(torch.zeros(2), s, 0, torch.qint8) for s in (0.5, 0.25))
    listed = write_listing(save({"w": b}, tmp_path / "b.pt"), tmp_path / "b.json", "--hash")
    assert "scales" in run("sd-diff", save({"w": a}, tmp_path / "a.pt"), listed, status=1).out


def test_options_apply():
    ranks = (
        FIXTURES / "distributed/ddp_rank0.pt",
        FIXTURES / "distributed/ddp_rank1.pt.expected.json",
    )
    assert "only BatchNorm" in run("sd-diff", *ranks, status=1).out
    run("sd-diff", *ranks, "--replicas")
    run("sd-diff", *ranks, "--ignore", "*running_*")
    assert "hashes cannot tell" in run("sd-diff", *ranks, "--atol", "1", status=2).err
    wrapped = FIXTURES / "prefix/dataparallel.pt.expected.json"
    assert "prefix module." in run("sd-diff", PLAIN, wrapped, status=1).out
    run("sd-diff", PLAIN, wrapped, "--ignore-prefix")


def test_keys_that_json_cannot_hold(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    keys = [(1, 2), None, 0.5, True, b"\xff", "\ud800", "a\0b", 2**70, 7, "7", "é/\n"]
    value = {"optimizer": optimizer, **{key: torch.tensor(i) for i, key in enumerate(keys)}}
    source = save(value, tmp_path / "a.pt")
    listed = write_listing(source, tmp_path / "a.json", "--hash")
    assert run("sd-diff", source, listed, "--json").json["tensors_compared"] == len(listing(source))


def test_without_hashes_nothing_is_equal(tmp_path):
    listed = write_listing(PLAIN, tmp_path / "l.json")
    assert len(listing(listed)) == 10
    for pair in ((PLAIN, listed), (listed, PLAIN), (listed, listed)):
        error = run("sd-diff", *pair, status=2).err
        assert "l.json: the listing has no hashes" in error and "--hash" in error


@pytest.mark.parametrize(
    "arguments",
    [
        ("sd-strip-prefix", "-o", "out.pt"),
        ("sd-strip-prefix", "-i"),
        ("sd-add-prefix", "-n"),
        ("sd-load", "--map-location", "cpu"),
    ],
)
def test_tools_that_need_data_refuse(arguments, text, tmp_path):
    (tmp_path / "l.json").write_text(text)
    error = run(*arguments, "l.json", cwd=tmp_path, status=2).err
    assert "l.json: is a listing, which has no tensor data" in error
    assert [path.name for path in tmp_path.iterdir()] == ["l.json"]


SAVED_BY_OTHERS = {
    "mark": lambda t: t.encode("utf-8-sig"),
    "crlf": lambda t: t.replace("\n", "\r\n").encode(),
    "powershell": lambda t: codecs.BOM_UTF16_LE + t.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda t: codecs.BOM_UTF16_BE + t.encode("utf-16-be"),
    "utf-16 without a mark": lambda t: t.encode("utf-16-le"),
    "utf-32": lambda t: t.encode("utf-32"),
    "sorted": lambda t: ("\n " + json.dumps(json.loads(t), indent=40, sort_keys=True)).encode(),
    "doubles": lambda t: json.dumps(json.loads(t, parse_int=float)).encode(),
    "compact": lambda t: json.dumps(json.loads(t), separators=(",", ":")).encode(),
}


@pytest.mark.parametrize("how", SAVED_BY_OTHERS)
def test_saved_by_other_tools(how, text, tmp_path):
    (tmp_path / "l").write_bytes(SAVED_BY_OTHERS[how](text))
    assert run("sd-diff", PLAIN, tmp_path / "l", "--json").json["tensors_compared"] == 10


def with_first(**fields):
    def change(text):
        document = json.loads(text)
        document["tensors"][0].update(fields)
        return json.dumps(document).encode()

    return change


SPOILED = {
    "is cut off": lambda t: t[:500].encode(),
    "other text before": lambda t: ("Welcome to node07\n" + t).encode(),
    "a second listing": lambda t: (t + t).encode(),
    "not valid JSON (line 3": lambda t: t.replace('"dtype":', '"dtype"', 1).encode(),
    "starts as UTF-16LE": lambda t: t.encode("utf-16")[:-1],
    "ConvertTo-Json": with_first(path="conv.weight"),
    '"path" is not': with_first(path=[[]]),
    "has taken its path": with_first(path=["fc.bias"]),
    '"dtype" is missing or unknown': with_first(dtype="float"),
    '"shape" is not': with_first(shape=[1.5]),
    "negative": with_first(shape=[-1]),
    "overflows": with_first(shape=[2**62, 2**62]),
    "64 hexadecimal digits": with_first(sha256="g" * 64),
    '"axis" is not': with_first(dtype="qint8", qscheme="per_channel_affine", axis=4),
    "for each channel": with_first(dtype="qint8", qscheme="per_channel_affine", axis=0, scale=[1]),
    "report of an error: gone.pt": lambda t: run(
        "sd-load", "gone.pt", "--json", status=2
    ).out.encode(),
}


@pytest.mark.parametrize("cause", SPOILED)
def test_a_spoiled_listing_gets_its_cause(cause, text, tmp_path):
    (tmp_path / "l").write_bytes(SPOILED[cause](text))
    assert cause in run("sd-diff", PLAIN, tmp_path / "l", status=2).err
