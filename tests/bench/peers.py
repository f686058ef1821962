"""peers.py JOB FILE...: does a job as a PyTorch user would, then prints the seconds that it took.

Those seconds leave out the imports and the interpreter's start and exit.
"""

import importlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import safetensors.torch
import torch

Tensors = dict[str, torch.Tensor]


class Seconds(float):
    """What a job returns if only a part of it counts."""


def load(path: str) -> Tensors:
    tensors: Tensors = torch.load(path, mmap=True, weights_only=True)
    return tensors


def strip(path: str, out: str) -> None:
    torch.save({key.removeprefix("module."): t for key, t in load(path).items()}, out)


def compare(same: Callable[[torch.Tensor, torch.Tensor], bool], a: str, b: str) -> None:
    others = load(b)
    print([key for key, tensor in load(a).items() if not same(tensor, others[key])])


def add_up(tensors: Tensors) -> None:
    print(f"{sum(tensor.sum().item() for tensor in tensors.values()):.6g}")


def zero_to_fp32(folder: str, out: str) -> None:
    script = importlib.import_module(FRAMEWORKS["zero_to_fp32"])
    script.convert_zero_checkpoint_to_fp32_state_dict(folder, out, safe_serialization=True)


def accelerate(folder: str, out: str) -> None:
    importlib.import_module(FRAMEWORKS["accelerate"]).merge_fsdp_weights(folder, out)


def peft(base: str, adapter: str, out: str) -> None:
    model = importlib.import_module("transformers").AutoModelForCausalLM.from_pretrained(base)
    model = importlib.import_module("peft").PeftModel.from_pretrained(model, adapter)
    model.merge_and_unload().save_pretrained(out)


def mergekit(first: str, second: str, out: str) -> None:
    models = [{"model": model, "parameters": {"weight": 0.5}} for model in (first, second)]
    merge = importlib.import_module(FRAMEWORKS["mergekit"])
    config = merge.MergeConfiguration.model_validate({"merge_method": "linear", "models": models})
    options = merge.MergeOptions(copy_tokenizer=False, write_model_card=False, quiet=True)
    merge.run_merge(config, out, options)


def package() -> Any:
    return importlib.import_module("statedict")


def time_saving(save: Callable[[Tensors, str], None], path: str, out: str) -> Seconds:
    tensors = torch.load(path)
    start = time.perf_counter()
    save(tensors, out)
    return Seconds(time.perf_counter() - start)


# What a job imports besides PyTorch.
FRAMEWORKS = {
    "package-load": "statedict",
    "zero_to_fp32": "deepspeed.utils.zero_to_fp32",
    "accelerate": "accelerate.utils",
    "peft": "peft",
    "mergekit": "mergekit.merge",
}

JOBS: dict[str, Callable[..., object]] = {
    "import": lambda: None,
    "load": load,
    "copying-load": torch.load,
    "package-load": lambda path: package().load(path),
    "save": lambda path, out: time_saving(torch.save, path, out),
    "package-save": lambda path, out: time_saving(package().save, path, out),
    "zero_to_fp32": zero_to_fp32,
    "accelerate": accelerate,
    "peft": peft,
    "mergekit": mergekit,
    "strip": strip,
    "equal": lambda a, b: compare(torch.equal, a, b),
    "allclose": lambda a, b: compare(torch.allclose, a, b),
    "to-safetensors": lambda path, out: safetensors.torch.save_file(load(path), out),
    "cast": lambda path, out: torch.save({k: t.bfloat16() for k, t in load(path).items()}, out),
    "sum": lambda path: add_up(load(path)),
    "sum-safetensors": lambda path: add_up(safetensors.torch.load_file(path)),
}

if __name__ == "__main__":
    os.environ.update(DS_ACCELERATOR="cpu", HF_HUB_OFFLINE="1")
    importlib.import_module(FRAMEWORKS.get(sys.argv[1], "torch"))
    start = time.perf_counter()
    result = JOBS[sys.argv[1]](*sys.argv[2:])
    print(result if isinstance(result, Seconds) else time.perf_counter() - start)
