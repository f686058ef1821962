"""Random object graphs, dtypes and strides go through every rewrite, and PyTorch finds them equal.
STATEDICT_SEEDS=1000 tries more of them."""

import argparse
import hashlib
import os
import random
import shutil
from collections import Counter, OrderedDict, defaultdict, deque

import numpy
import pytest
import safetensors.torch
import torch
from support import bits, listing, load_trusted, run, save, save_legacy, snapshot

SEEDS = range(int(os.environ.get("STATEDICT_SEEDS", 40)))
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
PLAIN = [*FLOATS, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
COMPLEX = [torch.complex64, torch.complex128]
ZIP_ONLY = [torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2]


class Maker:
    """Equal seeds give equal graphs, whatever the prefix of the model's keys."""

    def __init__(self, seed, dtypes):
        self.random = random.Random(seed)
        self.dtypes = dtypes
        self.buffers = []
        self.made = []

    def buffer(self):
        if not self.buffers or self.random.random() < 0.7:
            dtype = self.random.choice(self.dtypes)
            raw = numpy.frombuffer(self.random.randbytes(400 * dtype.itemsize), numpy.uint8)
            self.buffers.append(torch.tensor(raw % 2 if dtype == torch.bool else raw).view(dtype))
            return self.buffers[-1]
        return self.random.choice(self.buffers)

    def tensor(self):
        pick = self.random
        shape = pick.choices([0, 1, 2, 3, 5], [1, 5, 8, 8, 5], k=pick.randrange(5))
        strides = [pick.choice([0, 1, 2, 3, 7, 20]) for _ in shape]
        tensor = self.buffer().as_strided(shape, strides, pick.randrange(50))
        if pick.random() < 0.3:
            tensor = tensor.contiguous()
        if tensor.is_complex() and pick.random() < 0.5:
            return tensor.conj()
        if tensor.dtype in FLOATS and pick.random() < 0.3:
            return torch.nn.Parameter(tensor, pick.random() < 0.5)
        return tensor

    def text(self):
        return "".join(self.random.choices("ab./ é\n\0\\'€😀", k=self.random.choice([0, 3, 300])))

    def leaf(self):
        pick = self.random
        bits = pick.choice([1, 8, 16, 31, 32, 63, 64, 3000])
        return pick.choice(
            [
                lambda: pick.choice([None, True, False, torch.float16, torch.device("cpu"), int]),
                lambda: pick.choice([-1, 1]) * (2**bits + pick.randrange(-1, 2)),
                lambda: pick.choice([pick.random(), -0.0, float("inf"), float("nan"), 1j]),
                lambda: pick.randbytes(pick.choice([0, 3, 300])),
                lambda: numpy.float32(pick.random()),
                lambda: numpy.arange(6).reshape(2, 3).T,
                lambda: pick.choice([set, frozenset, Counter, torch.Size])(range(bits % 5)),
                self.text,
                self.tensor,
                self.tensor,
            ]
        )()

    def value(self, depth):
        """Containers are known before they are filled, so that some come to hold themselves."""
        pick = self.random
        if self.made and pick.random() < 0.15:
            return pick.choice(self.made)
        if depth == 0 or pick.random() < 0.3:
            self.made.append(self.leaf())
            return self.made[-1]
        members = (self.value(depth - 1) for _ in range(pick.randrange(6)))
        kind = pick.choice([tuple, list, deque, dict, OrderedDict, defaultdict, argparse.Namespace])
        container = tuple(members) if kind is tuple else kind()
        self.made.append(container)
        for number, member in enumerate(members):
            if kind in (list, deque):
                container.append(member)
            elif kind is argparse.Namespace:
                setattr(container, f"a{number}", member)
            else:
                container[pick.choice([number, (number, "k"), self.text() + str(number)])] = member
        return container

    def model(self, prefix):
        count = self.random.randrange(1, 9)
        return OrderedDict((f"{prefix}layer{n}.weight", self.tensor()) for n in range(count))

    def checkpoint(self, prefix):
        return {"extras": [self.value(4) for _ in range(3)], "model": self.model(prefix)}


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
