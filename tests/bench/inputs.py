"""The benchmark's checkpoints. PyTorch writes them, from seeded random float32 values."""

import math
from collections import OrderedDict
from dataclasses import dataclass, replace
from pathlib import Path

import model_folders
import numpy
import odd_files
import rank_sets
import safetensors.torch
import torch

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Input:
    name: str
    title: str
    shapes: Shapes

    @property
    def size(self) -> int:
        return sum(4 * math.prod(shape) for shape in self.shapes.values())


def transformer(layers: int, width: int, vocabulary: int) -> Shapes:
    shapes: Shapes = {"embedding.weight": (vocabulary, width), "position.weight": (1024, width)}
    parts = {
        "norm1": (width,),
        "attention.qkv": (3 * width, width),
        "attention.out": (width, width),
        "norm2": (width,),
        "mlp.up": (4 * width, width),
        "mlp.down": (width, 4 * width),
    }
    for layer in range(layers):
        for name, shape in parts.items():
            shapes[f"layers.{layer}.{name}.weight"] = shape
            shapes[f"layers.{layer}.{name}.bias"] = shape[:1]
    return shapes


def experts(count: int) -> Shapes:
    return {f"layers.{i // 1000}.experts.{i % 1000}.weight": (8, 8) for i in range(count)}


INPUTS = {
    spec.name: spec
    for spec in [
        Input("small", "1 MB", transformer(2, 64, 1024)),
        Input("2gb", "2 GB", transformer(24, 1280, 40_000)),
        Input("20gb", "20 GB", transformer(260, 1280, 40_000)),
        Input("llama", "2 GB Llama", model_folders.llama(14, 1536, 4096, 32_000)),
        Input("thousand", "1,000 tensors", {f"layers.{i}.weight": (512, 8) for i in range(1000)}),
        Input("many", "100,000 tensors", experts(100_000)),
        Input("million", "1,000,000 tensors", experts(1_000_000)),
        Input("matrix", "5,000 × 5,000", {"matrix": (5000, 5000)}),
        Input("array", "500 MB", {"array": (125_000_000,)}),
        Input("values", "Python values", {"values": (3_000_000,)}),
    ]
}

FOLDER_WRITERS = {**rank_sets.WRITERS, **model_folders.WRITERS}

# The files that a command can ask for, by the placeholder that stands for each.
FILES = {
    "model": "model.pt",
    "copy": "copy.pt",  # the same values
    "drifted": "drifted.pt",  # every value differs, about half of them by more than 1e-5 of it
    "safetensors": "model.safetensors",
    "target": "target.pt",  # without the prefix, and with a wrapper inside each key
    "tenth": "tenth.pt",  # of the model's tensors
    "tenth_target": "tenth_target.pt",
    **{role: f"{role}.pt" for role in odd_files.CONTENTS},
    **{role: role for role in FOLDER_WRITERS},
}


def state_dict(spec: Input, drifted: bool) -> OrderedDict[str, torch.Tensor]:
    """Its tensors are different windows on one pool, so that it needs little memory."""
    random = numpy.random.default_rng(0)
    largest = max(math.prod(shape) for shape in spec.shapes.values())
    pool = random.standard_normal(largest + len(spec.shapes), dtype=numpy.float32)
    if drifted:
        pool *= 1 + 1e-6 + 2e-5 * random.random(pool.size, dtype=numpy.float32)
    return OrderedDict(
        (f"module.{key}", torch.from_numpy(pool[i : i + math.prod(shape)].reshape(shape)))
        for i, (key, shape) in enumerate(spec.shapes.items())
    )


def write(spec: Input, role: str, path: Path) -> None:
    if role.startswith("tenth"):
        spec = replace(spec, shapes=dict(list(spec.shapes.items())[: len(spec.shapes) // 10]))
    tensors = state_dict(spec, drifted=role in ("drifted", "tuned"))
    if role.endswith("target"):
        tensors = OrderedDict(
            (key.removeprefix("module.").replace(".experts.", "._orig_mod.experts."), tensor)
            for key, tensor in tensors.items()
        )
    if role in FOLDER_WRITERS:
        path.mkdir()
        FOLDER_WRITERS[role](tensors, path)
    elif role in odd_files.CONTENTS:
        torch.save(odd_files.CONTENTS[role](next(iter(tensors.values()))), path)
    elif role == "safetensors":
        safetensors.torch.save_file({key: t.clone() for key, t in tensors.items()}, path)
    else:
        torch.save(tensors, path)
