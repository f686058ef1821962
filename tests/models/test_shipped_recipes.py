"""Each shipped recipe is judged by running the model that it converted."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file
from support import keys, run, save
from torch import nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

TOKENS = torch.tensor([[1, 5, 9, 30, 2, 17, 4, 44]])
SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"intermediate_size": 48, "num_key_value_heads": 2, "initializer_range": 0.3}


def convert(source, recipe, folder):
    """Returns the converted weights, once the way back has given the source's."""
    out, back = folder / "converted.safetensors", folder / "back.safetensors"
    run("sd-convert", source, "--recipe", recipe, "-o", out)
    config = next(p for p in (source / "config.json", source / "params.json") if p.exists())
    run("sd-convert", out, "--recipe", recipe, "--reverse", "--config", config, "-o", back)
    run("sd-diff", source, back)
    run("sd-convert", out, "--recipe", recipe, "--config", config, "-n", status=2)
    return load_file(out)


def llama_weights():
    shapes = {"tok_embeddings": (50, 32), "norm": (32,), "output": (50, 32)}
    layer = {"attention_norm": (32,), "ffn_norm": (32,)}
    layer |= {f"attention.w{n}": (16 if n in "kv" else 32, 32) for n in "qkvo"}
    layer |= {f"feed_forward.w{n}": (32, 48) if n == 2 else (48, 32) for n in (1, 2, 3)}
    shapes |= {f"layers.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    return {f"{name}.weight": 0.3 * torch.randn(shape) for name, shape in shapes.items()}


def run_llama(weights, tokens):
    """Llama in its own layout, where neighbouring rows are the parts of a complex number."""

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T

    def norm(name, x):
        return functional.rms_norm(x, (32,), weights[f"{name}.weight"], 1e-5)

    def rotate(x):
        angles = torch.outer(torch.arange(len(tokens)), 1e4 ** -(torch.arange(0, 8, 2) / 8))
        pairs = torch.view_as_complex(x.unflatten(-1, (4, 2)))
        return torch.view_as_real(pairs * torch.exp(1j * angles)).flatten(-2)

    h = weights["tok_embeddings.weight"][tokens]
    for layer in "layers.0", "layers.1":
        x = norm(f"{layer}.attention_norm", h)
        q, k, v = (
            linear(f"{layer}.attention.w{n}", x).unflatten(1, (-1, 8)).transpose(0, 1)
            for n in "qkv"
        )
        heads = functional.scaled_dot_product_attention(
            rotate(q), rotate(k), v, is_causal=True, enable_gqa=True
        )
        h = h + linear(f"{layer}.attention.wo", heads.transpose(0, 1).flatten(1))
        x, mlp = norm(f"{layer}.ffn_norm", h), f"{layer}.feed_forward"
        h = h + linear(
            f"{mlp}.w2", functional.silu(linear(f"{mlp}.w1", x)) * linear(f"{mlp}.w3", x)
        )
    return linear("output", norm("norm", h))


def test_llama_to_transformers(tmp_path):
    torch.manual_seed(0)
    weights, source = llama_weights(), tmp_path / "llama"
    source.mkdir()
    save(weights, source / "consolidated.00.pth")
    params = {"dim": 32, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "vocab_size": -1}
    (source / "params.json").write_text(json.dumps(params))
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, rms_norm_eps=1e-5))
    model.load_state_dict(convert(source, "llama-to-transformers", tmp_path))
    torch.testing.assert_close(model(TOKENS).logits[0], run_llama(weights, TOKENS[0]))


@pytest.mark.parametrize("inner", [None, 40])
def test_gpt2_to_linear(tmp_path, inner):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=4, n_inner=inner)
    model = transformers.GPT2Model(config).eval()
    model.save_pretrained(tmp_path / "gpt2")
    wanted = model(TOKENS).last_hidden_state
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Conv1D):
            model.set_submodule(name, nn.Linear(*layer.weight.shape))
    model.load_state_dict(convert(tmp_path / "gpt2", "gpt2-to-linear", tmp_path))
    torch.testing.assert_close(model(TOKENS).last_hidden_state, wanted)


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("mixtral", {"num_local_experts": 12}),
        ("qwen2_moe", {"num_experts": 12, "shared_expert_intermediate_size": 8}),
        ("qwen3_moe", {"num_experts": 12, "moe_intermediate_size": 16}),
        ("olmoe", {"num_experts": 12, "eos_token_id": 2}),
    ],
)
def test_fuse_experts(tmp_path, kind, sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **sizes)
    original, fresh = (transformers.AutoModelForCausalLM.from_config(config).eval() for _ in "ab")
    original.save_pretrained(tmp_path / "separate")
    assert any(".experts.11." in key for key in keys(tmp_path / "separate"))
    fresh.load_state_dict(convert(tmp_path / "separate", "fuse-experts", tmp_path))
    assert torch.equal(fresh(TOKENS).logits, original(TOKENS).logits)
