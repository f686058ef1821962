"""Small models with the keys of real architectures."""

from collections import OrderedDict

import torch
from torch import nn


class Holder(nn.Module):
    """A module that only has children."""

    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            setattr(self, name, child)


def within(path, model):
    """The model as the child at a path such as "base_model.model"."""
    for name in reversed(path.split(".")):
        model = Holder(**{name: model})
    return model


def resnet(classes=10):
    def block(inputs, outputs):
        layers = Holder(
            conv1=nn.Conv2d(inputs, outputs, 3, bias=False),
            bn1=nn.BatchNorm2d(outputs),
            relu=nn.ReLU(),
            conv2=nn.Conv2d(outputs, outputs, 3, bias=False),
            bn2=nn.BatchNorm2d(outputs),
        )
        if inputs != outputs:
            shortcut = nn.Conv2d(inputs, outputs, 1, bias=False)
            layers.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))
        return layers

    widths = [2, 2, 4, 6, 8]
    stages = {
        f"layer{i}": nn.Sequential(block(widths[i - 1], widths[i]), block(widths[i], widths[i]))
        for i in range(1, 5)
    }
    stem = {"conv1": nn.Conv2d(3, 2, 7, bias=False), "bn1": nn.BatchNorm2d(2)}
    return Holder(**stem, **stages, fc=nn.Linear(8, classes))


def bert(layers=3):
    def output(inputs):
        return Holder(dense=nn.Linear(inputs, 4), LayerNorm=nn.LayerNorm(4))

    def layer():
        heads = Holder(query=nn.Linear(4, 4), key=nn.Linear(4, 4), value=nn.Linear(4, 4))
        attention = Holder(output=output(4))
        attention.add_module("self", heads)
        return Holder(
            attention=attention, intermediate=Holder(dense=nn.Linear(4, 16)), output=output(16)
        )

    embeddings = Holder(
        word_embeddings=nn.Embedding(30, 4),
        position_embeddings=nn.Embedding(12, 4),
        LayerNorm=nn.LayerNorm(4),
    )
    encoder = Holder(layer=nn.ModuleList(layer() for _ in range(layers)))
    return Holder(embeddings=embeddings, encoder=encoder, pooler=Holder(dense=nn.Linear(4, 4)))


def llama(layers=4):
    def linears(*names):
        return Holder(**{f"{name}_proj": nn.Linear(4, 4, bias=False) for name in names})

    def layer():
        return Holder(
            self_attn=linears("q", "k", "v", "o"),
            mlp=linears("gate", "up", "down"),
            input_layernorm=nn.RMSNorm(4),
            post_attention_layernorm=nn.RMSNorm(4),
        )

    body = Holder(
        embed_tokens=nn.Embedding(30, 4),
        layers=nn.ModuleList(layer() for _ in range(layers)),
        norm=nn.RMSNorm(4),
    )
    return Holder(model=body, lm_head=nn.Linear(4, 30, bias=False))


def vit(layers=3):
    def block():
        return Holder(
            norm1=nn.LayerNorm(4),
            attn=Holder(qkv=nn.Linear(4, 12), proj=nn.Linear(4, 4)),
            norm2=nn.LayerNorm(4),
            mlp=Holder(fc1=nn.Linear(4, 16), fc2=nn.Linear(16, 4)),
        )

    return Holder(
        cls_token=nn.Parameter(torch.zeros(1, 1, 4)),
        pos_embed=nn.Parameter(torch.zeros(1, 5, 4)),
        patch_embed=Holder(proj=nn.Conv2d(3, 4, 2)),
        blocks=nn.Sequential(*(block() for _ in range(layers))),
        norm=nn.LayerNorm(4),
        head=nn.Linear(4, 10),
    )


def transformer():
    return nn.Transformer(4, 2, 2, 2, 8, batch_first=True)


def sequential():
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 8))


ARCHITECTURES = [resnet, bert, llama, vit, transformer, sequential]


def trained(model, first=1):
    """Gives each tensor a value of its own, so that a wrong pairing shows."""
    for number, tensor in enumerate(model.state_dict().values(), first):
        tensor.fill_(number)
    return model


def renamed(state, rename):
    return OrderedDict((rename(key), value) for key, value in state.items())
