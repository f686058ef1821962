"""The benchmark's Llama, as the folders that transformers and PEFT save."""

import json
from pathlib import Path

import safetensors.torch
import torch

RANK = 16
HEADS = 12


def llama(layers: int, width: int, inner: int, vocabulary: int) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {"model.norm.weight": (width,)}
    shapes["model.embed_tokens.weight"] = shapes["lm_head.weight"] = (vocabulary, width)
    parts = {
        **{f"self_attn.{name}_proj": (width, width) for name in "qkvo"},
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
    }
    for layer in range(layers):
        shapes |= {f"model.layers.{layer}.{name}.weight": shape for name, shape in parts.items()}
    return shapes


def write_model(tensors: dict[str, torch.Tensor], folder: Path) -> None:
    own = {key.removeprefix("module."): tensor.clone() for key, tensor in tensors.items()}
    vocabulary, width = own["lm_head.weight"].shape
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": width,
        "intermediate_size": len(own["model.layers.0.mlp.up_proj.weight"]),
        "num_hidden_layers": sum("up_proj" in key for key in own),
        "num_attention_heads": HEADS,
        "vocab_size": vocabulary,
        "dtype": "float32",
    }
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(own, folder / "model.safetensors", {"format": "pt"})


def write_adapter(tensors: dict[str, torch.Tensor], folder: Path) -> None:
    """It has factors for every projection of every layer."""
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK, "target_modules": ".*_proj"}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    factors = {}
    for key, weight in tensors.items():
        if key.endswith("_proj.weight"):
            module = "base_model.model." + key.removeprefix("module.").removesuffix(".weight")
            factors[f"{module}.lora_A.weight"] = torch.randn(RANK, weight.shape[1])
            factors[f"{module}.lora_B.weight"] = torch.randn(weight.shape[0], RANK)
    safetensors.torch.save_file(factors, folder / "adapter_model.safetensors")


WRITERS = {"base": write_model, "tuned": write_model, "adapter": write_adapter}
