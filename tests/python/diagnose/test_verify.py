"""sd-verify, with PyTorch as the judge of its verdicts; and files that are no checkpoint."""

import argparse
import gzip
import io
import os
import subprocess
import sys
import warnings
import zipfile

import numpy
import pytest
import torch
from damage import FORMATS, extents, flipped, paths, records, serialize, verify, weights
from support import BUILD, FIXTURES, IS_JUDGE, needs_the_judge, run, save, save_legacy

MODEL = weights(1)
INPUTS = sorted(
    str(path.relative_to(FIXTURES)).removesuffix(".expected.json")
    for path in FIXTURES.rglob("*.expected.json")
    if not path.name.startswith(("exported", "package"))
)


def opens_by_default(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            torch.load(str(path))
        except Exception:
            return False
    return True


def paste(command, folder):
    """Runs a command as a user would, and returns the one file that it makes."""
    before = set(folder.iterdir())
    environment = {**os.environ, "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", command], cwd=folder, env=environment, capture_output=True)
    (made,) = set(folder.iterdir()) - before or pytest.fail(f"{command}: {done}")
    return made, done.returncode


def check_loading(path, folder):
    """The verdict must be PyTorch's, and the command must change it."""
    report = run("sd-verify", path, "--json", cwd=folder).json
    assert report["ok"] and report["damaged"] == []
    if IS_JUDGE or report["torch_load"]["opens"]:  # older versions open more
        assert report["torch_load"]["opens"] == opens_by_default(folder / path), report
    if report["command"]:
        made, status = paste(report["command"], folder)
        assert status == 0 and opens_by_default(made), report
        assert not report["torch_load"]["opens"]
    return report


needs_no_gpu = pytest.mark.skipif(
    torch.accelerator.is_available(), reason="the verdict is for a machine without a GPU"
)


@needs_no_gpu
@pytest.mark.parametrize("name", INPUTS)
def test_fixtures_are_sound_and_judged_as_pytorch_does(tmp_path, name):
    report = check_loading(FIXTURES / name, tmp_path)
    assert bool(report["torch_load"]["opens"] or report["command"]) != ("nested" in name)
    assert not [remark for remark in report["remarks"] if "libzip" in remark["reason"]]


@pytest.mark.parametrize(
    "value",
    [
        2**3000,
        b"",
        b"bytes",
        {1, 2},
        frozenset([1]),
        1j,
        range(3),
        ValueError("x"),
        numpy.float32(1),
        torch.device("cuda", 1),
        torch.ones(2, dtype=torch.uint16),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize(
    ("protocol", "zipped"), [(1, False), (2, False), (2, True), (3, True), (4, True)]
)
def test_values_and_protocols(tmp_path, value, protocol, zipped):
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    path = save({"model": weights(1, 2, 1), "value": value}, tmp_path / "a.pt", **options)
    report = check_loading(path, tmp_path)
    assert report["torch_load"]["opens"] or report["command"]


def rezipped(rename=lambda name: name, extra=(), method=zipfile.ZIP_STORED):
    packed = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(serialize(MODEL))) as plain,
        zipfile.ZipFile(packed, "w", method) as out,
    ):
        for name in filter(rename, plain.namelist()):
            out.writestr(rename(name), plain.read(name))
        for name in extra:
            out.writestr(name, "x")
    return packed.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "opens"),
    [
        ("stored.pt", rezipped(extra=["archive/notes.txt"]), True),
        ("appended.pt", serialize(MODEL) + b"x" * 100, True),
        ("mac.pt", rezipped(extra=["__MACOSX/a"]), False),
        ("flat.pt", rezipped(lambda name: name.split("/", 1)[1]), False),
        ("deep.pt", rezipped(lambda name: f"a/{name}"), False),
        ("no version.pt", rezipped(lambda name: name != "archive/version" and name), False),
        ("bzip2.pt", rezipped(method=zipfile.ZIP_BZIP2), False),
        ("it's $gzip\n.pt", gzip.compress(serialize(MODEL)), False),
        ("zip.safetensors", serialize(MODEL), False),
        ("safetensors.bin", serialize(MODEL, "safetensors"), False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_containers(tmp_path, name, data, opens):
    (tmp_path / name).write_bytes(data)
    for _ in range(2):  # the second command must not collide with the first one's result
        report = check_loading(name, tmp_path)
        assert report["torch_load"]["opens"] == opens and bool(report["command"]) != opens


@needs_the_judge
def test_the_allowed_globals_are_those_of_pytorch(tmp_path):
    script = "import torch._weights_only_unpickler as w;"
    script += "print(*w._get_allowed_globals(), *w._get_user_allowed_globals())"
    allowed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    others = {f"torch.{name}" for name in dir(torch)} | {"os.system", "builtins.eval"}
    others |= {f"torch._utils.{name}" for name in dir(torch._utils)}
    names = sorted(others | set(allowed))
    pickle = b"".join(b"c%s\n%s\n" % tuple(name.encode().rsplit(b".", 1)) for name in names)
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as out:
        out.writestr("a/data.pkl", b"\x80\x02(" + pickle + b"t.")
        out.writestr("a/version", "3\n")
    loading = run("sd-verify", tmp_path / "a.pt", "--json").json["torch_load"]
    assert loading["globals"] == names
    assert set(loading["refused_globals"]) == others - set(allowed)


def test_the_report_names_globals_and_devices(tmp_path):
    save({"model": MODEL, "args": argparse.Namespace(lr=1)}, tmp_path / "a.pt", "cuda:1")
    out = run("sd-verify", "a.pt", cwd=tmp_path).out
    assert "tensors on cuda:1" in out and "refuses argparse.Namespace" in out
    assert "no malware scan" in " ".join(out.split())
    assert out.endswith("    sd-convert a.pt --weights-only -o a.weights.pt\n")
    assert max(map(len, out.splitlines())) <= 80


def test_the_legacy_format_is_an_obstacle_that_a_copy_removes(tmp_path):
    report = check_loading(save_legacy(MODEL, tmp_path / "a.pt"), tmp_path)
    assert "legacy format" in report["torch_load"]["container_obstacles"][0]
    assert report["command"].startswith("sd-load ")
    assert "note: PyTorch 2.16" in run("sd-add-prefix", tmp_path / "a.pt", "-i").err
    assert "warning: PyTorch" in run("sd-convert", tmp_path / "a.pt", "--weights-only", "-i").err
    assert "PyTorch" not in run("sd-convert", tmp_path / "a.pt", "-o", tmp_path / "b.pt").err
    assert opens_by_default(tmp_path / "b.pt")


def test_nested_tensors_are_an_obstacle_only_among_the_weights(tmp_path):
    nested = torch.load(FIXTURES / "tensors/nested.pt", weights_only=False)
    beside = save({"model": MODEL, "batch": list(nested.values())}, tmp_path / "beside.pt")
    assert "--weights-only" in check_loading(beside, tmp_path)["command"]
    among = save({**MODEL, **nested}, tmp_path / "among.pt")
    assert check_loading(among, tmp_path)["command"] is None
    err = run("sd-convert", among, "--weights-only", "-o", tmp_path / "out.pt").err
    assert "open nested tensors only with weights_only=False" in err


def test_no_command_is_offered_that_would_fail(tmp_path):
    report = check_loading(save(argparse.Namespace(lr=1), tmp_path / "a.pt"), tmp_path)
    assert report["command"] is None
    assert "weights_only=False" in run("sd-verify", tmp_path / "a.pt").out


@pytest.mark.parametrize("threads", ["1", "4"])
def test_a_flipped_bit_is_named_under_every_key(tmp_path, threads):
    large = torch.randn(5_000_000)
    data = serialize({"model": {**MODEL, "large": large, "tied": large[:5]}})
    damaged = flipped(data, records(data)["data/8"][1][-7])
    assert torch.load(io.BytesIO(damaged))
    report = verify(tmp_path, damaged, "-j", threads, status=1)
    assert not report["ok"] and paths(report["damaged"]) == {("model", "large"), ("model", "tied")}
    made, status = paste(report["command"], tmp_path)
    assert status == 1 and list(torch.load(made)["model"]) == list(MODEL)
    assert verify(tmp_path, damaged, "--select", "model/layer0.weight", status=0)["ok"]


def test_a_damaged_extra_record(tmp_path):
    data = rezipped(extra=["archive/notes.txt"])
    report = verify(tmp_path, flipped(data, records(data)["notes.txt"][1][0]), status=1)
    assert "notes.txt" in report["damaged"][0]["reason"]


def test_libzip_gives_a_second_opinion(tmp_path):
    report = verify(tmp_path, serialize(MODEL) + b"x" * 100, status=0)
    assert "libzip" in report["remarks"][0]["reason"]


@pytest.mark.parametrize("kind", FORMATS)
def test_only_checksums_make_a_file_intact(tmp_path, kind):
    report = verify(tmp_path, serialize(MODEL, kind), status=0)
    assert report["unchecked"] == (0 if kind == "zip" else len(MODEL))
    out = run("sd-verify", tmp_path / "checked.pt").out
    assert ("intact" in out, "no checksums" in out) == (kind == "zip", kind != "zip")


@needs_the_judge
def test_finite_knows_the_one_nan_of_an_unsigned_float8(tmp_path):
    data = serialize({"a": torch.arange(256).to(torch.uint8).view(torch.float8_e5m3fnu)})
    (found,) = verify(tmp_path, data, "--finite", status=1)["damaged"]
    assert found["reason"] == "1 NaN and 0 infinite among 256 numbers"


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "float8_e5m2"]
)
def test_finite(tmp_path, dtype):
    dtype = getattr(torch, dtype)
    bad = torch.ones(3_000_000)
    bad[[1, 5, -1]] = torch.tensor([torch.nan, -torch.inf, -torch.nan])
    bad = bad.to(dtype)
    large = torch.tensor(torch.finfo(dtype).max, dtype=torch.float64).to(dtype)
    data = serialize({"bad": bad, "view": bad[:10:2], "max": large, "int": torch.tensor(-1)})
    assert verify(tmp_path, data, status=0)["ok"]
    (found,) = verify(tmp_path, data, "--finite", status=1)["damaged"]
    assert found["path"] == ["bad"] and found["reason"].startswith("2 NaN and 1 infinite")


def test_finite_looks_at_the_values_of_a_sparse_tensor(tmp_path):
    sparse = torch.sparse_coo_tensor([[0, 9]], [1.0, torch.nan], (2**40,), check_invariants=True)
    (found,) = verify(tmp_path, serialize({"a": sparse}), "--finite", status=1)["damaged"]
    assert found["path"] == ["a"] and found["reason"] == "1 NaN and 0 infinite among 2 numbers"


def test_several_inputs(tmp_path):
    data = serialize(MODEL)
    (tmp_path / "good").write_bytes(data)
    (tmp_path / "bad").write_bytes(flipped(data, extents(data, MODEL)["layer1.weight"][0]))
    quiet = run("sd-verify", "-q", "good", "bad", status=1, cwd=tmp_path)
    assert (quiet.out, quiet.err) == ("", "sd-verify: bad: warning: damaged\n")
    report = run("sd-verify", "absent", "bad", "good", "--json", status=2, cwd=tmp_path).json
    assert [file["ok"] for file in report["files"]] == [False, False, True] and not report["ok"]


TOOLS = [
    ["sd-load"],
    ["sd-verify"],
    ["sd-repair", "-n"],
    ["sd-strip-prefix", "-n"],
    ["sd-add-prefix", "-n"],
    ["sd-convert", "-n"],
    ["sd-rename", "--drop", "x", "-n"],
    ["sd-diff", FIXTURES / "prefix/plain.pt"],
]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><title>403</title>", "HTML page"),
        (b"\xef\xbb\xbf<html>", "HTML page"),
        (b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "XML"),
        (b'{"error":"Invalid username or password."}', "error message"),
        (b"", "is empty"),
        (bytes(5000), "zeros"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_tool_names_a_wrong_file(tmp_path, content, words):
    (tmp_path / "model.pt").write_bytes(content)
    for tool in TOOLS:
        assert words in run(*tool, tmp_path / "model.pt", status=2).err


@pytest.mark.parametrize("name", ["unpacked", "unpacked/archive"])
def test_every_tool_names_an_unpacked_checkpoint(tmp_path, name):
    zipfile.ZipFile(io.BytesIO(serialize(MODEL))).extractall(tmp_path / "unpacked")
    for tool in TOOLS:
        assert "archive: is an unpacked checkpoint" in run(*tool, tmp_path / name, status=2).err


@pytest.mark.parametrize("kind", FORMATS)
def test_every_tool_points_from_a_cut_file_to_repair(tmp_path, kind):
    (tmp_path / "model.pt").write_bytes(serialize(MODEL, kind)[:20000])
    for tool in TOOLS:
        goes_on = tool[0] in ("sd-verify", "sd-repair")
        result = run(*tool, tmp_path / "model.pt", status=1 if goes_on else 2)
        assert "cut off" in result.out + result.err and "sd-repair" in result.out + result.err


def test_verdict_and_remedy_keep_to_the_selection(tmp_path):
    parts = {name: torch.nn.Linear(2, 2).state_dict() for name in ("model", "ema")}
    path = save({**parts, "refused": range(3)}, tmp_path / "a.pt")
    text = run("sd-verify", path, "--select", "ema").out
    assert "a.pt, only 'ema': intact" in text and "--weights-only --select ema " in text
