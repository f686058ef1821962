"""Writes a TorchScript archive and its state dict, under any PyTorch that has TorchScript."""

import sys

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.ones(2))
        self.scale = nn.Parameter(torch.rand(2))
        self.layers = nn.Sequential(nn.Linear(2, 2, bias=False), nn.BatchNorm1d(2))
        self.tied = self.layers[0]
        self.register_parameter("odd-name", nn.Parameter(torch.rand(1)))

    def forward(self, x):
        return self.tied(self.layers(x)) * self.scale + self.count


def with_plain_attribute():
    model = nn.Linear(2, 2).eval()
    model.plain = torch.ones(2)
    return torch.jit.script(model)


KINDS = {
    "scripted": lambda: torch.jit.script(Model().eval()),
    "traced": lambda: torch.jit.trace(Model().eval(), torch.ones(3, 2)),
    "plain": with_plain_attribute,
    "frozen": lambda: torch.jit.freeze(with_plain_attribute()),
}

if __name__ == "__main__":
    kind, archive, state = sys.argv[1:]
    KINDS[kind]().save(archive)
    torch.save(torch.jit.load(archive).state_dict(), state)
