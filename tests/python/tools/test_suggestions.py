"""A suggested command repeats the options that were given, so it works where the run did."""

import argparse
import os
import re
import subprocess

import pytest
import torch
from support import BUILD, keys, run, save

LIMITS = "--max-depth 3000 --max-paths 6000000 --max-pickle-size 5GB --max-inflation 2GB"
LIMITS += " --max-expansion 17GB"


def layer(prefix=""):
    return {f"{prefix}fc.weight": torch.ones(2, 3), f"{prefix}fc.bias": torch.ones(2)}


def suggested(line, folder):
    """Runs the last command that the line suggests, and returns it."""
    result = run(*line.split(), *LIMITS.split(), cwd=folder, status=None)
    command = re.findall(r"^ +(sd-.* -o .*)$", result.out + result.err, re.MULTILINE)[-1]
    environment = {**os.environ, "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", command], cwd=folder, env=environment)
    assert done.returncode == (1 if command.startswith("sd-repair") else 0)
    assert all(LIMITS in part for part in command.split(" && ")), command
    return command


@pytest.mark.parametrize(
    "line, tool",
    [
        ("sd-verify cuda.pt", "sd-load"),
        ("sd-verify objects.pt", "sd-convert"),
        ("sd-verify cut.pt", "sd-repair"),
        ("sd-load cuda.pt --into model.pt", "sd-rename"),
        ("sd-load whole.pt --into model.pt", "sd-convert"),
    ],
)
def test_the_limits(line, tool, tmp_path):
    save(layer(), tmp_path / "model.pt")
    save(layer("module."), tmp_path / "cuda.pt", "cuda:0")
    save({"model": layer(), "args": argparse.Namespace()}, tmp_path / "objects.pt")
    model = torch.nn.ModuleDict({"fc": torch.nn.Linear(3, 2)})
    save(torch.nn.DataParallel(model), tmp_path / "whole.pt")
    large = save({**layer(), "fc.large": torch.ones(10_000)}, tmp_path / "cut.pt")
    large.write_bytes(large.read_bytes()[:20_000])
    assert suggested(line, tmp_path).startswith(tool)


def test_the_selection(tmp_path):
    save({"a": layer(), "b": layer()}, tmp_path / "in.pt", "cuda:0")
    suggested("sd-load in.pt --select a --map-location cpu", tmp_path)
    devices = run("sd-load", tmp_path / "OUT", "--json").json["devices"]
    assert [(each["device"], each["tensors"]) for each in devices] == [("cpu", 2), ("cuda:0", 2)]


def test_how_to_write(tmp_path):
    save(layer(), tmp_path / "model.pt")
    save({**layer("student."), **layer("teacher.")}, tmp_path / "in.pt")
    options = "-o out --force --format safetensors --skip-unsupported --map-location cpu"
    assert suggested(f"sd-rename in.pt --like model.pt {options}", tmp_path).endswith(options)
    assert sorted(keys(tmp_path / "out")) == sorted(layer())
