"""Pairs of implementations of one network, with random weights, and which key is which in each.

Run this file to write fixtures/pairs again.
"""

import gzip
import json
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.overrides import TorchFunctionMode

FIXTURE = Path(__file__).parents[2] / "fixtures/pairs/pairs.json.gz"
CLASSES = 10


def tv(name, **options):
    return partial(torchvision.models.get_model, name, num_classes=CLASSES, **options)


def tm(name, **options):
    return partial(timm.create_model, name, num_classes=CLASSES, **options)


def hf(name, task="ForImageClassification", **options):
    def make():
        config = getattr(transformers, f"{name}Config")(num_labels=CLASSES, **options)
        return getattr(transformers, name + task)(config)

    return make


STAGES = {"depths": [2, 2, 3, 2], "hidden_sizes": [16, 32, 48, 64]}
REGNET = {"depths": [1, 3, 6, 6], "hidden_sizes": [48, 104, 208, 440], "groups_width": 8}

MODELS = {
    "resnet18": {
        "torchvision": tv("resnet18"),
        "transformers": hf(
            "ResNet", layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]
        ),
    },
    "resnet50": {"timm": tm("resnet50"), "transformers": hf("ResNet")},
    "resnet26": {
        "torchvision": partial(
            torchvision.models.ResNet, torchvision.models.resnet.Bottleneck, [2] * 4, CLASSES
        ),
        "transformers": hf("ResNet", depths=[2] * 4),
    },
    "regnet_x": {"torchvision": tv("regnet_x_400mf"), "timm": tm("regnetx_004_tv")},
    "efficientnet_v2": {"torchvision": tv("efficientnet_v2_s"), "timm": tm("efficientnetv2_s")},
    "regnet_y": {
        "torchvision": tv("regnet_y_400mf"),
        "timm": tm("regnety_004"),
        "transformers": hf("RegNet", **REGNET),
    },
    "mobilenet_v1": {
        "timm": tm("mobilenetv1_100"),
        "transformers": hf("MobileNetV1", tf_padding=False),
    },
    "mobilenet_v2": {
        "torchvision": tv("mobilenet_v2"),
        "timm": tm("mobilenetv2_100"),
        "transformers": hf("MobileNetV2", tf_padding=False),
    },
    "mnasnet": {"torchvision": tv("mnasnet1_0"), "timm": tm("mnasnet_100")},
    "efficientnet": {"torchvision": tv("efficientnet_b0"), "timm": tm("efficientnet_b0")},
    "convnext": {
        "timm": tm("convnext_tiny", depths=STAGES["depths"], dims=STAGES["hidden_sizes"]),
        "transformers": hf("ConvNext", **STAGES),
    },
    "vit": {
        "torchvision": partial(
            torchvision.models.VisionTransformer, 64, 16, 3, 2, 16, 64, num_classes=CLASSES
        ),
        "timm": tm("vit_tiny_patch16_224", img_size=64, embed_dim=16, depth=3, num_heads=2),
    },
}

PAIRS = [
    (name, first, second)
    for name, makers in MODELS.items()
    for i, first in enumerate(makers)
    for second in list(makers)[i + 1 :]
]


def images():
    return torch.randn(4, 3, 64, 64, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def outputs(model):
    result = model(images())
    return getattr(result, "logits", result)


@torch.no_grad()
def build(name, library):
    """A model in which no two tensors are equal, and whose outputs depend on each of them."""
    torch.manual_seed(0)
    model = MODELS[name][library]().eval()
    for tensor in model.parameters():
        if tensor.squeeze().dim() <= 1:
            tensor.uniform_(0.5, 1.5)
        else:
            tensor.normal_(std=tensor[0].numel() ** -0.5)
    for module in model.modules():
        # The libraries' defaults differ, and a checkpoint does not hold them.
        if hasattr(module, "eps"):
            module.eps = 1e-5
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            module.train()
    outputs(model)
    return model.eval()


class Uses(TorchFunctionMode):
    """Notes the order in which a model first uses its tensors."""

    def __init__(self, model):
        super().__init__()
        self.keys = {id(t): key for key, t in model.state_dict(keep_vars=True).items()}
        self.order = {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        for value in (*args, *(kwargs or {}).values()):
            if id(value) in self.keys:
                self.order.setdefault(self.keys[id(value)])
        return function(*args, **(kwargs or {}))


def keys_by_use(model):
    """For each shape, the keys in the order of their use. A shortcut may come first or last."""
    with Uses(model) as uses:
        outputs(model)
    state = model.state_dict()
    found = defaultdict(list)
    has_shortcuts = any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    for key in uses.order:
        is_shortcut = has_shortcuts and bool(re.search(r"\d\.proj\.|downsample|shortcut", key))
        found[state[key].shape, is_shortcut].append(key)
        if key.endswith("running_mean"):
            found["counters", is_shortcut].append(
                key.replace("running_mean", "num_batches_tracked")
            )
    return found


def agree(first, second):
    return torch.allclose(outputs(first), outputs(second), rtol=1e-3, atol=1e-3)


def true_pairing(first, second):
    """Maps the keys of the first to those of the second, whose weights it replaces as the proof."""
    ours, theirs = keys_by_use(first), keys_by_use(second)
    pairing = {a: b for shape in ours for a, b in zip(ours[shape], theirs[shape], strict=True)}
    second.load_state_dict({pairing[key]: value for key, value in first.state_dict().items()})
    assert agree(first, second)
    return pairing


def describe(name):
    """The shapes, and for each library its keys in order, each with its index among the shapes."""
    first, *others = [build(name, library) for library in MODELS[name]]
    places = [{key: i for i, key in enumerate(first.state_dict())}]
    for other in others:
        sources = {b: a for a, b in true_pairing(first, other).items()}
        places.append({key: places[0][sources[key]] for key in other.state_dict()})
    shapes = [list(tensor.shape) for tensor in first.state_dict().values()]
    return {"shapes": shapes, "keys": dict(zip(MODELS[name], places, strict=True))}


if __name__ == "__main__":
    text = json.dumps({name: describe(name) for name in MODELS}, separators=(",", ":"))
    FIXTURE.write_bytes(gzip.compress(text.encode(), mtime=0))
