"""Random object graphs go through every rewrite, and PyTorch finds them equal."""

import hashlib
import shutil

import pytest
import safetensors.torch
import torch
from random_graphs import COMPLEX, FLOATS, PLAIN, SEEDS, ZIP_ONLY, Maker
from support import bits, listing, load_trusted, run, save, save_legacy, snapshot


def assert_hashes_match(path, model):
    hashes = [tensor["sha256"] for tensor in listing(path, "--hash", "--select", "model")]
    assert hashes == [hashlib.sha256(bits(tensor)).hexdigest() for tensor in model.values()]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_rewrite(seed, tmp_path):
    legacy = seed % 3 == 0
    dtypes = PLAIN + COMPLEX + ([] if seed % 3 < 2 else ZIP_ONLY)

    def saved(name, prefix, tag=None):
        value = Maker(seed, dtypes).checkpoint(prefix)
        writer = save_legacy if legacy else save
        return writer(value, tmp_path / name, tag, pickle_protocol=2 + seed % 4)

    bare, wrapped = saved("bare.pt", ""), saved("wrapped.pt", "module.", "cuda:1")
    wanted = {path: snapshot(load_trusted(path)) for path in (bare, wrapped)}
    rewrites = [
        (wrapped, bare, "sd-strip-prefix"),
        (wrapped, bare, "sd-strip-prefix", "--all"),
        (bare, wrapped, "sd-add-prefix", "--select", "model"),
        (wrapped, bare, "sd-rename", "--select", "model", "--rule", r"^module\.", ""),
        (wrapped, wrapped, "sd-load", "--map-location", "cpu"),
        (bare, bare, "sd-repair"),
    ]
    out = tmp_path / "out.pt"
    for source, result, tool, *options in rewrites:
        run(tool, source, *options, "-f", "-o", out)
        assert snapshot(load_trusted(out)) == wanted[result], (tool, options)
        shutil.copy(source, out)
        run(tool, out, *options, "-i")
        assert snapshot(load_trusted(out)) == wanted[result], (tool, options, "in place")
    for kind in ["zip", "legacy"] if seed % 3 < 2 else ["zip"]:
        run("sd-convert", bare, "--format", kind, "-f", "-o", out)
        assert snapshot(load_trusted(out)) == wanted[bare], kind
        run("sd-diff", bare, out)
    assert_hashes_match(out, load_trusted(bare)["model"])


def facts(model):
    return {key: (tensor.dtype, tensor.shape, bits(tensor)) for key, tensor in model.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_every_export(seed, tmp_path):
    model = Maker(seed, PLAIN).model("")
    source = save({"epoch": 1, "model": model}, tmp_path / "in.pt")
    run("sd-convert", source, "--weights-only", "-o", tmp_path / "a.pt")
    assert facts(torch.load(tmp_path / "a.pt")) == facts(model)

    run("sd-convert", source, "--weights-only", "--max-shard-size", "64", "-o", f"{tmp_path}/s/")
    run("sd-diff", tmp_path / "a.pt", tmp_path / "s")

    dtype = FLOATS[seed % 3]
    out = tmp_path / "a.safetensors"
    run("sd-convert", source, "--weights-only", "--dtype", str(dtype)[6:], "-o", out)
    loaded = safetensors.torch.load_file(out)
    assert loaded.keys() == model.keys()
    for key, tensor in model.items():
        cast = tensor.detach().to(dtype) if tensor.is_floating_point() else tensor
        torch.testing.assert_close(loaded[key], cast, rtol=0, atol=0, equal_nan=True)
