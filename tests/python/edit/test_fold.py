"""sd-convert --fold gives the weights that PyTorch's layers compute."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import FIXTURES, load_trusted, run, save
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune


def fold(folder, tensors, *options, status=0):
    out = folder / "out.pt"
    out.unlink(missing_ok=True)
    source = save(tensors, folder / "in.pt")
    result = run("sd-convert", source, "--fold", "-o", out, *options, status=status)
    assert out.exists() == (status == 0)
    return result.err if status else load_trusted(out)


LAYERS = {
    "linear": (lambda: nn.Linear(6, 6), (2, 6)),
    "wide": (lambda: nn.Linear(70001, 3), (1, 70001)),
    "convolution": (lambda: nn.Conv2d(4, 4, 3), (1, 4, 5, 5)),
    "transposed": (lambda: nn.ConvTranspose1d(4, 4, 3), (1, 4, 5)),
}
WRAPPERS = {
    "weight norm": nn.utils.weight_norm,
    "weight norm of columns": lambda layer: nn.utils.weight_norm(layer, dim=1),
    "weight norm of all": lambda layer: nn.utils.weight_norm(layer, dim=None),
    "parametrized weight norm": parametrizations.weight_norm,
    "spectral norm": nn.utils.spectral_norm,
    "parametrized spectral norm": parametrizations.spectral_norm,
    "mask": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_plain_model_loads_the_weights_that_were_in_use(tmp_path, wrapper):
    torch.manual_seed(0)
    model = nn.ModuleDict({name: WRAPPERS[wrapper](make()) for name, (make, _) in LAYERS.items()})
    for parameter in model.parameters():
        parameter.data.mul_(1 + torch.rand_like(parameter))
    for name, (_, shape) in LAYERS.items():
        for is_training in True, True, False:
            model[name].train(is_training)(torch.ones(shape))
    plain = nn.ModuleDict({name: make() for name, (make, _) in LAYERS.items()})
    plain.load_state_dict(fold(tmp_path, {"model": model.state_dict(), "epoch": 1})["model"])
    for name in LAYERS:
        torch.testing.assert_close(plain[name].weight, model[name].weight, rtol=1e-4, atol=0)
        assert torch.equal(plain[name].bias, model[name].bias)


def test_spectral_norm_whose_dimension_does_not_show(tmp_path):
    torch.manual_seed(0)
    layer = nn.utils.spectral_norm(nn.ConvTranspose1d(8, 8, 3)).eval()
    layer(torch.ones(1, 8, 5))
    assert "--spectral-dim" in fold(tmp_path, layer.state_dict(), status=2)
    folded = fold(tmp_path, layer.state_dict(), "--spectral-dim", "1")
    torch.testing.assert_close(folded["weight"], layer.weight, rtol=1e-4, atol=0)


def test_what_cannot_be_folded_is_refused(tmp_path):
    layer = parametrizations.orthogonal(nn.Linear(3, 3))
    assert "parametrization" in fold(tmp_path, layer.state_dict(), status=2)
    assert "fc.weight_g" in fold(tmp_path, {"fc.weight_g": torch.ones(3, 1)}, status=2)
    packed = {"fc.qweight": torch.ones(2, 2, dtype=torch.int32), "fc.scales": torch.ones(1, 2)}
    assert "quantized" in fold(tmp_path, packed, status=2)


def test_a_further_parametrization_without_tensors_is_noticed(tmp_path):
    layer = parametrizations.weight_norm(nn.Linear(3, 3))
    parametrize.register_parametrization(layer, "weight", nn.Softplus())
    assert "parametrization" in fold(tmp_path, nn.Sequential(layer).state_dict(), status=2)


def test_plain_weights_stay(tmp_path):
    source = FIXTURES / "prefix/plain.pt"
    assert "no weight" in run("sd-convert", source, "--fold", "-o", tmp_path / "out.pt").err
    run("sd-diff", source, tmp_path / "out.pt")


def float8(*shape):
    return (torch.randn(shape) * 20).to(torch.float8_e4m3fn)


def spread(scale, rows, columns, like):
    wide = scale.repeat_interleave(rows, -2).repeat_interleave(columns, -1)
    return wide[..., : like.shape[-2], : like.shape[-1]]


def test_float8_with_each_kind_of_scale(tmp_path):
    blocks, experts, rows, whole = float8(300, 200), float8(3, 256, 130), float8(5, 7), float8(5, 7)
    tensors = {
        "a.weight": blocks,
        "a.weight_scale_inv": torch.rand(3, 2),
        "b.up_proj": experts,
        "b.up_proj_scale_inv": torch.rand(3, 2, 2),
        "c.weight": rows,
        "c.weight_scale": torch.rand(5, 1).bfloat16(),
        "d.weight": whole,
        "d.weight_scale": torch.rand(()),
        "d.input_scale": torch.rand(()),
    }
    wanted = {
        "a.weight": blocks.float() * spread(tensors["a.weight_scale_inv"], 128, 128, blocks),
        "b.up_proj": experts.float() * spread(tensors["b.up_proj_scale_inv"], 128, 128, experts),
        "c.weight": rows.float() * tensors["c.weight_scale"],
        "d.weight": whole.float() * tensors["d.weight_scale"],
    }
    torch.testing.assert_close(dict(fold(tmp_path, tensors)), wanted, rtol=0, atol=0)
    halves = {key: tensor.bfloat16() for key, tensor in wanted.items()}
    cast = fold(tmp_path, tensors, "--dtype", "bfloat16")
    torch.testing.assert_close(dict(cast), halves, rtol=0, atol=0)


def test_the_size_of_a_block_is_given_or_configured(tmp_path):
    weight, scale = float8(20, 20), torch.rand(3, 3)
    tensors = {"fc.weight": weight, "fc.weight_scale_inv": scale}
    wanted = weight.float() * spread(scale, 8, 7, weight)
    assert "--block-size" in fold(tmp_path, tensors, status=2)
    assert "--block-size" in fold(tmp_path, tensors, "--block-size", "16", status=2)
    assert torch.equal(fold(tmp_path, tensors, "--block-size", "8x7")["fc.weight"], wanted)

    model, out = tmp_path / "model", tmp_path / "plain"
    model.mkdir()
    save_file(tensors, model / "model.safetensors")
    config = {"eps": 1e-5, "quantization_config": {"weight_block_size": [8, 7]}}
    (model / "config.json").write_text(json.dumps(config))
    assert "quantization_config" in run("sd-convert", model, "--fold", "-o", f"{out}/").err
    assert torch.equal(load_file(out / "model.safetensors")["fc.weight"], wanted)
    assert json.loads((out / "config.json").read_text()) == {"eps": 1e-5}


def test_lora_factors_in_the_file_need_their_alpha(tmp_path):
    w, a, b, bias = torch.randn(5, 6), torch.randn(2, 6), torch.randn(5, 2), torch.randn(5)
    parts = {"base_layer.weight": w, "base_layer.bias": bias}
    factors = {"lora_A.default.weight": a, "lora_B.default.weight": b}
    tensors = {f"base_model.model.fc.{key}": t for key, t in (parts | factors).items()}
    assert "--lora-alpha" in fold(tmp_path, tensors, status=2)
    wanted = {"fc.weight": w + 3 * b @ a, "fc.bias": bias}
    torch.testing.assert_close(dict(fold(tmp_path, tensors, "--lora-alpha", "6")), wanted)
    alone = {f"fc.{key}": tensor for key, tensor in factors.items()}
    assert "--merge-lora" in fold(tmp_path, alone, "--lora-alpha", "6", status=2)
    tensors["base_model.model.fc.lora_A.other.weight"] = a
    assert "several adapters" in fold(tmp_path, tensors, "--lora-alpha", "6", status=2)


def test_another_kind_of_adapter_is_not_called_plain(tmp_path):
    ia3 = {"fc.base_layer.weight": torch.ones(2, 2), "fc.ia3_l.default": torch.ones(2, 1)}
    assert "neither LoRA nor DoRA" in fold(tmp_path, ia3, status=2)
