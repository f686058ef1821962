"""Repeats the run in a dump of sd-replica-check with PyTorch.

As a program, `replay.py DUMP OUT RANK` is one of two real DistributedDataParallel ranks.
"""

import copy
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy

ROWS = 32


def load(path):
    return torch.load(path, map_location="cpu")


def initial_model(dump, frozen=()):
    model = nn.Sequential(nn.Linear(64, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 10))
    model.load_state_dict(load(dump / "initial.pt"), strict=True)
    for name, parameter in model.named_parameters():
        parameter.requires_grad = name not in frozen
    return model


def trainable(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def sgd(model):
    return torch.optim.SGD(trainable(model), lr=0.1, momentum=0.9)


def steps(dump):
    batches = load(dump / "batches.pt")
    return zip(batches["x"], batches["y"], strict=True)


def record(model):
    return {
        "state_dict": {f"module.{key}": value for key, value in model.state_dict().items()},
        "grads": {f"module.{k}": p.grad for k, p in model.named_parameters() if p.requires_grad},
    }


def replay_dp(dump, count, frozen):
    """One model; the other slices go through it with throwaway buffers."""
    model = initial_model(dump, frozen)
    optimizer = sgd(model)
    for x, y in steps(dump):
        first, *others = x.split(ROWS)
        outputs = [
            torch.func.functional_call(model, copy.deepcopy(dict(model.named_buffers())), part)
            for part in others
        ]
        optimizer.zero_grad()
        cross_entropy(torch.cat([model(first), *outputs]), y).backward()
        optimizer.step()
    return [record(model)] * count


def replay_ddp(dump, count, frozen):
    models = [initial_model(dump, frozen) for _ in range(count)]
    optimizers = [sgd(model) for model in models]
    for x, y in steps(dump):
        for model in models[1:]:
            for own, first in zip(model.buffers(), models[0].buffers(), strict=True):
                own.copy_(first)
        for model, inputs, labels in zip(models, x.split(ROWS), y.split(ROWS), strict=True):
            model.zero_grad()
            cross_entropy(model(inputs), labels).backward()
        for copies in zip(*map(trainable, models), strict=True):
            mean = sum(parameter.grad / count for parameter in copies)
            for parameter in copies:
                parameter.grad = mean.clone()
        for optimizer in optimizers:
            optimizer.step()
    return [record(model) for model in models]


def assert_close(dumped, expected):
    for part in ("state_dict", "grads"):
        assert list(dumped[part]) == list(expected[part])
        torch.testing.assert_close(dict(dumped[part]), dict(expected[part]), rtol=1e-5, atol=2e-6)


def assert_replays(dump, mode, count, frozen=()):
    replicas = (replay_dp if mode == "dp" else replay_ddp)(dump, count, frozen)
    for index, expected in enumerate(replicas):
        assert_close(load(dump / f"replica{index}.pt"), expected)


def run_rank(dump, out, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{out}/meet", rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(initial_model(dump))
    optimizer = sgd(model)
    for x, y in steps(dump):
        optimizer.zero_grad()
        cross_entropy(model(x.split(ROWS)[rank]), y.split(ROWS)[rank]).backward()
        optimizer.step()
    torch.save(record(model.module), out / f"rank{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    run_rank(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
