"""Models and tensors whose weights lie where a plain state dict has none."""

import torch
from torch import nn


class Packed(torch.Tensor):
    """A wrapper subclass in the manner of torchao's: it has a shape, and its data in attributes."""

    @staticmethod
    def __new__(cls, data, scale):
        return torch.Tensor._make_wrapper_subclass(cls, data.shape, dtype=torch.float32)

    def __init__(self, data, scale):
        self.integers, self.scale = data, scale

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError(function)


def packed_state(seed=0, rows=3):
    generator = torch.Generator().manual_seed(seed)
    integers = torch.randint(100, (rows, 4), dtype=torch.int8, generator=generator)
    return {"fc.weight": Packed(integers, torch.full((rows,), 0.5)), "fc.bias": torch.ones(rows)}


def with_extras(activation=nn.ReLU, stride=8.0, slope=0.1):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 3), activation(), nn.LeakyReLU(slope))
    model.stride = torch.tensor([stride])
    model.anchors = [torch.arange(4.0), {"deep": torch.arange(5.0)}]
    model[0].register_buffer("mask", torch.arange(3.0), persistent=False)
    model[0].weight.importance = torch.arange(6.0)
    return model


def quantized_model(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 3), nn.LayerNorm(3))
    return torch.ao.quantization.quantize_dynamic(model, {nn.Linear})


def trained(model):
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2, 4)).square().sum().backward()
    optimizer.step()
    return optimizer


def samples():
    """Checkpoints by name, each with a tensor that is easy to overlook."""
    model = with_extras()
    return {
        "extras": model,
        "model_in_envelope": {"model": with_extras(), "epoch": 3},
        "subclass": packed_state(),
        "quantized": quantized_model(0),
        "tensor_as_key": {"model": model.state_dict(), "seen": {torch.arange(7.0): 1}},
        "optimizer_beside": {**model.state_dict(), "optimizer": trained(model).state_dict()},
        "two_models": {"g": nn.Linear(2, 2).state_dict(), "d": nn.Linear(2, 3).state_dict()},
    }
