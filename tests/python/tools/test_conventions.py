"""What every tool has in common: help, options, JSON, and manners on a terminal."""

import os
import pty
import re
import select
import subprocess

import pytest
import torch
from support import BUILD, FIXTURES, ROOT, command, keys, run, save

TOOLS = sorted(source.stem for source in (ROOT / "tools").glob("sd-*.c"))
WRAPPED = FIXTURES / "prefix/dataparallel.pt"


def on_terminal(tool, *args, **environment):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment}
    subprocess.run(command(tool, *args), stdout=theirs, stderr=theirs, env=environment)
    text = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    return text


@pytest.mark.parametrize("tool", TOOLS)
def test_help_fits_the_screen_and_matches_the_manual(tool):
    text = run(tool, "--help").out
    assert "Examples:" in text and max(map(len, text.splitlines())) <= 80
    manual = (ROOT / f"man/{tool}.1").read_text() + (ROOT / "man/statedict.7").read_text()
    options = re.findall(r"^ {2}(?:-\w,| {3}) --([\w-]+)", text, re.MULTILINE)
    assert "json" in options
    assert [name for name in options if not re.search(rf"(Fl|,) -{name}\b", manual)] == []


def test_no_library_is_sought_in_the_current_folder():
    binaries = [*BUILD.glob("bin/*"), *BUILD.glob("lib/*.so")]
    dynamic = subprocess.check_output(["readelf", "--dynamic", *binaries], text=True)
    paths = re.findall(r"\((?:RPATH|RUNPATH)\).*\[(.*)\]", dynamic)
    assert len(paths) >= len(TOOLS)
    assert [p for p in paths if not all(e.startswith(("/", "$ORIGIN")) for e in p.split(":"))] == []


@pytest.mark.parametrize("tool", TOOLS)
def test_version_and_unknown_options(tool):
    assert re.fullmatch(rf"{tool} \d+\.\d+\.\d+\n", run(tool, "--version").out)
    result = run(tool, "--no-such-thing", status=2)
    assert result.out == "" and "--no-such-thing" in result.err and "--help" in result.err


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ([], "too few inputs"),
        ([WRAPPED], "-o OUT for a new file, -i to change this one, or -n"),
        ([WRAPPED, "-o"], "needs its OUT"),
        ([WRAPPED, "-i", "-o", "x"], "not both"),
        ([WRAPPED, "-n", "-j", "many"], "whole number"),
        ([WRAPPED, "-n", "--format", "rar"], "no format 'rar'"),
        ([WRAPPED, "-n", "--prefix", "."], "prefix is empty"),
        ([WRAPPED, "-n", "--max-pickle-size", "0.1KB"], "--max-pickle-size"),
    ],
)
def test_mistakes_are_explained(arguments, cause):
    assert cause in run("sd-strip-prefix", *arguments, status=2).err


def test_quiet_keeps_only_warnings():
    assert run("sd-strip-prefix", FIXTURES / "prefix/plain.pt", "-nq") == run(
        "sd-load", WRAPPED, "-q"
    )
    result = run("sd-strip-prefix", FIXTURES / "prefix/averaged_model.pt", "-nq")
    assert result.out == "" and "warning" in result.err


def test_a_failure_is_a_json_document_too(tmp_path):
    assert (
        "No such file"
        in run("sd-load", tmp_path / "x", "--json", status=2).json["error"]["message"]
    )


def test_results_that_cannot_be_written_are_trouble():
    with open("/dev/full", "w") as full:
        done = subprocess.run(command("sd-load", WRAPPED), stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2 and b"No space left" in done.stderr


def test_colour_only_on_a_terminal_that_wants_it():
    assert "\x1b[" in on_terminal("sd-diff", WRAPPED, WRAPPED)
    assert "\x1b" not in on_terminal("sd-diff", WRAPPED, WRAPPED, NO_COLOR="1")
    assert "\x1b" not in run("sd-diff", WRAPPED, WRAPPED).out


def test_text_from_a_file_stays_text(tmp_path):
    odd = 'a\x1b[2J\n\r\x00\x9b\u202e"%s\u00e9'
    path = save({f"module.{odd}": torch.ones(1), "note": odd}, tmp_path / "x.pt", "cuda\x1b")
    path = path.rename(tmp_path / "\x1b[31m.pt")
    assert keys(path) == [f"module.{odd}"]
    for arguments in [
        ("sd-load", path),
        ("sd-load", path, "--json"),
        ("sd-load", path, "--select", "x"),
        ("sd-load", path, "--map-location", "cpu"),
        ("sd-strip-prefix", path, "-n"),
        ("sd-diff", path, WRAPPED),
    ]:
        result = run(*arguments, status=None)
        assert result.out + result.err
        assert not re.search("[\x00\x1b\r\x9b\u202e]", result.out + result.err), arguments


def test_outputs_that_would_not_be_what_their_names_say(tmp_path):
    result = run("sd-convert", WRAPPED, "-o", "-", cwd=tmp_path, status=2)
    assert "standard output" in result.err and not list(tmp_path.iterdir())
    assert "with /" in run("sd-convert", WRAPPED, "-o", tmp_path, status=2).err
    for name in "a.onnx", "a.pt.gz":
        assert "in the zip format" in run("sd-convert", WRAPPED, "-qo", tmp_path / name).err
    assert run("sd-convert", WRAPPED, "-qo", tmp_path / "a.pth.tar").err == ""


def test_notes_say_why_a_key_that_is_there_was_not_found(tmp_path):
    path = save({"module.w": [1.0]}, tmp_path / "a.pt")
    assert "holds no tensors" in run("sd-strip-prefix", path, "-n").err
    path = save({"model": torch.load(WRAPPED), "optimizer": {}}, tmp_path / "a.pt")
    assert "--weights-only" in run("sd-rename", path, "--drop", "optimizer", "-n").err


@pytest.mark.parametrize("tool", ["sd-load", "sd-verify"])
def test_a_terminal_shows_that_a_slow_input_is_being_read(tool):
    ours, theirs = pty.openpty()
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": theirs}
    with subprocess.Popen(
        command(tool, "-"), env={**os.environ, "TERM": "xterm"}, **streams
    ) as job:
        shown = os.read(ours, 100) if select.select([ours], [], [], 60)[0] else b""
        job.communicate(WRAPPED.read_bytes())
    assert b"Reading" in shown and job.returncode == 0
    assert os.read(ours, 100).startswith(b"\r\x1b[K")
    os.close(ours)
    os.close(theirs)


def test_a_dry_run_without_an_output_still_tries_the_format(tmp_path):
    options = "-n", "--format", "safetensors"
    result = run("sd-convert", FIXTURES / "tensors/meta.pt", *options, cwd=tmp_path, status=2)
    assert "cannot hold" in result.err
    for more in [], ["--max-shard-size", "100"]:
        report = run("sd-convert", WRAPPED, *options, *more, "--json", cwd=tmp_path).json
        assert not report["written"] and not report["files"] and not list(tmp_path.iterdir())
