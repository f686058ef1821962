"""Checkpoints whose cost lies elsewhere than in the bytes of plain tensors."""

from collections.abc import Callable

import torch

WEIGHTS = {"weight": torch.ones(4)}


def log(values: torch.Tensor) -> list[dict[str, float]]:
    rows = values.flatten()[: values.numel() // 3].tolist()
    return [
        {"step": step, "epoch": step // 1000, "loss": loss, "lr": 1e-3, "accuracy": loss / 2}
        for step, loss in enumerate(rows)
    ]


# Each makes a file's content from the input's first tensor.
CONTENTS: dict[str, Callable[[torch.Tensor], object]] = {
    "row_views": lambda matrix: list(matrix.clone().unbind(0)),
    "column_views": lambda matrix: list(matrix.clone().unbind(1)),
    "array": lambda values: {"model": WEIGHTS, "buffer": values.numpy()},
    "floats": lambda values: {"model": WEIGHTS, "losses": values.flatten()[:2_000_000].tolist()},
    "entries": lambda values: {
        "model": WEIGHTS,
        "vocabulary": {f"token{i}": i for i in range(values.numel())},
    },
    "log": lambda values: {"model": WEIGHTS, "log": log(values)},
}
