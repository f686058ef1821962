"""The benchmark's Llama, as the folders that transformers and PEFT save."""

import json
from pathlib import Path

import safetensors.torch
import torch

WIDTH, INNER, LAYERS, VOCABULARY, RANK = 1536, 4096, 14, 32_000, 16
PROJECTIONS = {
    **{f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"},
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
}


def llama() -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {"model.norm.weight": (WIDTH,)}
    shapes["model.embed_tokens.weight"] = shapes["lm_head.weight"] = (VOCABULARY, WIDTH)
    norms = {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    for layer in range(LAYERS):
        for name, shape in (*PROJECTIONS.items(), *norms.items()):
            shapes[f"model.layers.{layer}.{name}.weight"] = shape
    return shapes


def write_model(tensors: dict[str, torch.Tensor], folder: Path) -> None:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": WIDTH // 128,
        "vocab_size": VOCABULARY,
        "dtype": "float32",
    }
    (folder / "config.json").write_text(json.dumps(config))
    own = {key.removeprefix("module."): tensor.clone() for key, tensor in tensors.items()}
    safetensors.torch.save_file(own, folder / "model.safetensors", {"format": "pt"})


def write_adapter(_: dict[str, torch.Tensor], folder: Path) -> None:
    """It has factors for every projection of every layer."""
    modules = [name.split(".")[1] for name in PROJECTIONS]
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK, "target_modules": modules}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    factors = {}
    for layer in range(LAYERS):
        for name, (outputs, inputs) in PROJECTIONS.items():
            module = f"base_model.model.model.layers.{layer}.{name}"
            factors[f"{module}.lora_A.weight"] = torch.randn(RANK, inputs)
            factors[f"{module}.lora_B.weight"] = torch.randn(outputs, RANK)
    safetensors.torch.save_file(factors, folder / "adapter_model.safetensors")


WRITERS = {"base": write_model, "tuned": write_model, "adapter": write_adapter}
