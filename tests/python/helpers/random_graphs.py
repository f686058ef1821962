"""Seeded object graphs with tensors of every dtype and stride. STATEDICT_SEEDS=1000 gives more."""

import argparse
import os
import random
from collections import Counter, OrderedDict, defaultdict, deque

import numpy
import torch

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
