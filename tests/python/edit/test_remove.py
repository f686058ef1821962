"""sd-convert --remove takes out what it names, and nothing else."""

import pytest
import torch
from safetensors.torch import save_file
from support import load_trusted, run, save, snapshot


def checkpoint():
    torch.manual_seed(0)
    return {
        "model": {"fc.weight": torch.randn(2, 3), "fc.bias": torch.randn(2)},
        "optimizer": {"state": {0: {"exp_avg": torch.randn(100_000)}}, "param_groups": []},
        "losses": [0.5, 0.4, 0.3],
    }


def test_parts_and_their_bytes_are_gone(tmp_path):
    source, out = save(checkpoint(), tmp_path / "in.pt"), tmp_path / "out.pt"
    paths = ["optimizer/state", "optimizer", "model/fc.bias", "losses/0", "losses/1", "losses/0"]
    run("sd-convert", source, *(f"--remove={path}" for path in paths), "-o", out)
    wanted = {"model": {"fc.weight": checkpoint()["model"]["fc.weight"]}, "losses": [0.3]}
    assert snapshot(load_trusted(out)) == snapshot(wanted)
    assert out.stat().st_size < 10_000


def test_in_place_the_file_shrinks(tmp_path):
    source = save(checkpoint(), tmp_path / "in.pt")
    run("sd-convert", source, "--remove", "optimizer", "-i")
    assert list(load_trusted(source)) == ["model", "losses"] and source.stat().st_size < 10_000


@pytest.mark.parametrize(
    ("path", "word"),
    [("optimiser", "optimiser"), ("", "empty"), ("a/w", "elsewhere"), ("net/bias", "whole model")],
)
def test_refusals(tmp_path, path, word):
    shared = {"w": torch.ones(2)}
    source = save({"a": shared, "b": shared, "net": torch.nn.Linear(1, 1)}, tmp_path / "in.pt")
    result = run("sd-convert", source, "--remove", path, "-o", tmp_path / "out.pt", status=2)
    assert word in result.err and not (tmp_path / "out.pt").exists()


def test_a_tied_name_keeps_its_tensor(tmp_path):
    w, source = torch.randn(2, 3), tmp_path / "in.safetensors"
    ties = {"head.weight": "embed.weight"}
    save_file({"embed.weight": w, "norm.weight": w[0].clone()}, source, ties)
    run("sd-convert", source, "--remove", "embed.weight", "-o", tmp_path / "out.pt")
    wanted = {"head.weight": w, "norm.weight": w[0]}
    torch.testing.assert_close(dict(load_trusted(tmp_path / "out.pt")), wanted)
