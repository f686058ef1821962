"""sd-convert --merge-lora against LoRA's formulas. tests/models compares it with PEFT itself."""

import json

import pytest
import torch
from safetensors.torch import save_file
from support import bits, load_trusted, run, save


def write_adapter(folder, tensors, encoding="utf-8", **config):
    folder.mkdir(exist_ok=True)
    named = {f"base_model.model.{key}": tensor.contiguous() for key, tensor in tensors.items()}
    save_file(named, folder / "adapter_model.safetensors")
    text = json.dumps({"peft_type": "LORA", "r": 4, "lora_alpha": 8} | config, indent=2)
    (folder / "adapter_config.json").write_text(text, encoding, newline="\r\n")
    return folder


def merge(folder, base, tensors, *options, status=0, **config):
    adapter, out = write_adapter(folder / "adapter", tensors, **config), folder / "out.pt"
    out.unlink(missing_ok=True)
    source = save(base, folder / "base.pt")
    result = run("sd-convert", source, "--merge-lora", adapter, "-o", out, *options, status=status)
    assert out.exists() == (status == 0)
    return result.err if status else (dict(load_trusted(out)), result.err)


def factors(module, rows, columns, rank=4):
    """An adapter's tensors, and their product."""
    a, b = torch.randn(rank, columns), torch.randn(rows, rank)
    return {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}, b.double() @ a.double()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_the_sum_is_rounded_once_on_any_number_of_threads(tmp_path, dtype):
    base = {"fc.weight": torch.randn(5003, 301).to(dtype), "fc.bias": torch.randn(5003)}
    tensors, product = factors("fc", 5003, 301)
    merged, warnings = merge(tmp_path, base, tensors)
    exact = base["fc.weight"].double() + 2 * product
    rounding = torch.finfo(dtype).eps / 2
    torch.testing.assert_close(merged["fc.weight"].double(), exact, rtol=rounding, atol=1e-5)
    assert merged["fc.weight"].dtype == dtype and warnings == ""
    assert torch.equal(merged["fc.bias"], base["fc.bias"])
    assert torch.equal(merge(tmp_path, base, tensors, "-j1")[0]["fc.weight"], merged["fc.weight"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_patterns_and_rank_stabilised_scaling(tmp_path, encoding):
    ranks = {"h.0.q": 4, "h.0.v": 9, "h.1.v": 9, "h.1.kv": 4}
    scales = {"h.0.q": 8 / 2, "h.0.v": 8 / 3, "h.1.v": 5 / 3, "h.1.kv": 5 / 2}
    base = {f"{name}.weight": torch.randn(5, 6) for name in ranks}
    tensors, wanted = {}, {}
    for name, rank in ranks.items():
        own, product = factors(name, 5, 6, rank)
        tensors |= own
        wanted[f"{name}.weight"] = base[f"{name}.weight"] + scales[name] * product.float()
    config = {"rank_pattern": {"v": 9}, "alpha_pattern": {r"^h\.1\..*": 5}, "use_rslora": True}
    merged, _ = merge(tmp_path, base, tensors, encoding=encoding, **config)
    torch.testing.assert_close(merged, wanted)


@pytest.mark.parametrize("transposed", [False, True])
def test_dora_on_a_square_weight(tmp_path, transposed):
    w, magnitudes = torch.randn(6, 6), torch.rand(6)
    tensors, product = factors("fc", 6, 6)
    tensors["fc.lora_magnitude_vector"] = magnitudes
    wanted = torch.nn.functional.normalize(w + 2 * product.float()) * magnitudes[:, None]
    base = {"fc.weight": w.T if transposed else w}
    merged, _ = merge(tmp_path, base, tensors, use_dora=True, fan_in_fan_out=transposed)
    torch.testing.assert_close(merged["fc.weight"], wanted.T if transposed else wanted)


def test_embeddings_and_saved_modules(tmp_path):
    base = {"embed.weight": torch.randn(9, 6), "score.weight": torch.randn(2, 6)}
    a, b, score = torch.randn(4, 9), torch.randn(6, 4), torch.randn(2, 6)
    tensors = {"embed.lora_embedding_A": a, "embed.lora_embedding_B": b, "score.weight": score}
    merged, _ = merge(tmp_path, base, tensors, modules_to_save=["score"])
    wanted = {"embed.weight": base["embed.weight"] + 2 * (b @ a).T, "score.weight": score}
    torch.testing.assert_close(merged, wanted)
    assert "score.weight" in merge(tmp_path, base, tensors, status=2)


def test_an_update_that_rounding_hides(tmp_path):
    base = {"fc.weight": torch.randn(64, 64).bfloat16()}
    tensors, product = factors("fc", 64, 64)
    assert "--dtype float32" in merge(tmp_path, base, tensors, lora_alpha=1e-4)[1]
    merged, warnings = merge(tmp_path, base, tensors, "--dtype", "float32", lora_alpha=1e-4)
    update = merged["fc.weight"].double() - base["fc.weight"].double()
    torch.testing.assert_close(update, product * 1e-4 / 4, rtol=0, atol=3e-7)
    assert warnings == ""


@pytest.mark.parametrize(
    ("config", "word"),
    [
        ({"peft_type": "LOHA"}, "LOHA"),
        ({"use_qalora": True}, "use_qalora"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"alora_invocation_tokens": [1]}, "alora"),
        ({"layer_replication": [[0, 1]]}, "layer_replication"),
        ({"arrow_config": {"top_k": 1}}, "arrow"),
        ({"use_dora": True}, "lora_magnitude_vector"),
        ({"use_rslora": "yes"}, "use_rslora"),
        ({"r": 8}, "rank 8"),
        ({"lora_alpha": "8"}, "lora_alpha"),
        ({"alpha_pattern": {"(": 1}}, "regular expression"),
    ],
)
def test_other_variants_and_wrong_configurations(tmp_path, config, word):
    tensors, _ = factors("fc", 5, 6)
    assert word in merge(tmp_path, {"fc.weight": torch.ones(5, 6)}, tensors, status=2, **config)


def test_a_base_that_does_not_suit(tmp_path):
    tensors, _ = factors("fc", 5, 6)
    assert "no use" in merge(tmp_path, {"other.weight": torch.ones(5, 6)}, tensors, status=2)
    assert "[5, 7]" in merge(tmp_path, {"fc.weight": torch.ones(5, 7)}, tensors, status=2)
    narrow = torch.ones(5, 6).to(torch.float8_e4m3fn)
    scaled = {"fc.weight": narrow, "fc.weight_scale": torch.tensor(3.0)}
    assert "--fold" in merge(tmp_path, scaled, tensors, status=2)


def test_damage_is_found_and_the_adapter_is_not_overwritten(tmp_path):
    w = torch.randn(300, 200)
    adapter = write_adapter(tmp_path / "adapter", factors("fc", 300, 200)[0])
    source = save({"fc.weight": w}, tmp_path / "base.pt")
    line = ["sd-convert", source, "--merge-lora", adapter, "-fo"]
    assert "adapter" in run(*line, adapter / "adapter_model.safetensors", status=2).err
    source.write_bytes(source.read_bytes().replace(bits(w[0, :4]), bytes(16)))
    run(*line, tmp_path / "out.pt", status=2)
    assert not (tmp_path / "out.pt").exists()


def test_the_adapters_own_folder_would_apply_it_twice(tmp_path):
    merge(tmp_path, {"fc.weight": torch.ones(3, 2)}, factors("fc", 3, 2)[0])
    (tmp_path / "run").mkdir()
    (tmp_path / "run/adapter_config.json").write_text("{}")
    arguments = ["base.pt", "--merge-lora", "adapter", "-o", "run/"]
    assert "adapter_config.json" in run("sd-convert", *arguments, status=2, cwd=tmp_path).err


def test_a_saved_module_is_not_added_beside_the_one_that_it_replaces(tmp_path):
    base = {"fc.weight": torch.ones(3, 2), "h.0.moe.gate.weight": torch.ones(2, 2)}
    tensors = factors("fc", 3, 2)[0] | {"h.0.mlp.gate.weight": torch.ones(2, 2)}
    assert "has no use" in merge(tmp_path, base, tensors, status=2, modules_to_save=["gate"])
