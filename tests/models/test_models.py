"""Published models give the same outputs after a trip through the tools. This downloads them."""

import json
import shutil
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download
from support import keys, run
from transformers import AutoModelForCausalLM


def download(model, name):
    return Path(hf_hub_download(model, name))


def round_trip(original, folder, shard_size):
    """Returns the folders of each stage: sharded .bin, sharded safetensors, and one file again."""
    stages = [folder / name for name in ("bin", "safetensors", "merged")]
    wrapped = folder / "wrapped.safetensors"
    run("sd-add-prefix", original, "-o", wrapped)
    assert keys(wrapped) == [f"module.{key}" for key in keys(original)]
    run("sd-strip-prefix", wrapped, "-i")
    run("sd-convert", wrapped, "--max-shard-size", shard_size, "-o", f"{stages[0]}/")
    assert len(list(stages[0].glob("*.bin"))) > 2
    run("sd-add-prefix", stages[0], "-i")
    run("sd-convert", stages[0], "--format", "safetensors", "-o", f"{stages[1]}/")
    for stage in stages[:2]:
        run("sd-strip-prefix", stage, "-i")
    run("sd-convert", stages[0], "-o", folder / "model.safetensors")
    stages[2].mkdir()
    shutil.move(folder / "model.safetensors", stages[2])
    for stage in stages:
        run("sd-diff", original, stage)
    return stages


def test_distilgpt2_in_transformers(tmp_path):
    name = "distilbert/distilgpt2"
    config = download(name, "config.json")
    tokens = torch.tensor([[464, 2068, 7586, 21831, 18045, 625]])
    reference = AutoModelForCausalLM.from_pretrained(name)
    wanted = reference(tokens).logits

    # A training script's file has both names of the tied embedding, which the published one lacks.
    trained = tmp_path / "trained.pt"
    torch.save({"model": torch.nn.DataParallel(reference).state_dict(), "epoch": 1}, trained)
    stages = round_trip(download(name, "model.safetensors"), tmp_path, "100MB")
    for format in ("zip", "safetensors"):
        stages.append(tmp_path / f"trained-{format}")
        options = ["--strip-prefix", "--format", format, "--max-shard-size", "100MB"]
        run("sd-convert", trained, *options, "-o", stages[-1])
        assert {"lm_head.weight", "transformer.wte.weight"} <= set(keys(stages[-1]))

    for stage in stages:
        shutil.copy(config, stage)
        model, report = AutoModelForCausalLM.from_pretrained(stage, output_loading_info=True)
        assert not report["missing_keys"] and not report["mismatched_keys"]
        assert torch.equal(model.lm_head.weight, model.transformer.wte.weight)
        assert torch.equal(model(tokens).logits, wanted)
        shutil.rmtree(stage)


def test_resnet18_in_timm(tmp_path):
    name = "resnet18.a1_in1k"
    images = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    wanted = timm.create_model(name, pretrained=True).eval()(images)
    bins, _, merged = round_trip(download(f"timm/{name}", "model.safetensors"), tmp_path, "10MB")

    # timm reads no index, so PyTorch joins the shards for it.
    files = json.loads((bins / "pytorch_model.bin.index.json").read_text())["weight_map"].values()
    from_shards = timm.create_model(name)
    from_shards.load_state_dict({k: t for f in set(files) for k, t in torch.load(bins / f).items()})
    run("sd-convert", bins, "--weights-only", "-o", tmp_path / "one.pth")
    models = [from_shards] + [
        timm.create_model(name, checkpoint_path=str(path))
        for path in (merged / "model.safetensors", tmp_path / "one.pth")
    ]
    for model in models:
        assert torch.equal(model.eval()(images), wanted)
