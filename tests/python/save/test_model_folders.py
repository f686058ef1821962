"""Model folders are read and written as their libraries mean them."""

import hashlib
import json

import safetensors.torch
import torch
from damage import flipped, serialize, weights
from support import described, hashed, run


def tensors(seed):
    return safetensors.torch.save(weights(seed))


def made(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(
            content if isinstance(content, bytes) else json.dumps(content).encode()
        )
    return folder


def names(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_beside_a_configuration_safetensors_go_first(tmp_path):
    made(tmp_path, {"model.safetensors": tensors(0), "pytorch_model.bin": serialize(weights(1))})
    run("sd-load", tmp_path, status=2)
    assert sorted(hashed(made(tmp_path, {"config.json": {}}))) == sorted(described(weights(0)))


def test_a_pipeline_is_converted_component_by_component(tmp_path):
    kept = {
        "model_index.json": {"unet": [], "text_encoder": [], "tokenizer": [], "checker": [None]},
        "unet/config.json": {},
        "unet/diffusion_pytorch_model.safetensors": tensors(0),
        "text_encoder/model.fp16.safetensors": tensors(1),
        "tokenizer/vocab.txt": b"a",
    }
    others = {
        "unet/diffusion_pytorch_model.fp16.safetensors": tensors(2),
        "checkpoint-5/optimizer.bin": b"x",
    }
    pipe, out = made(tmp_path / "pipe", kept | others), tmp_path / "out"
    line = "sd-convert", pipe, "--dtype", "bfloat16", "--json", "-o", f"{out}/"
    assert not run(*line, "-n").json["written"] and not out.exists()
    report = run(*line).json
    assert names(out) == set(kept) and len(report["components"]) == len(report["left_out"]) == 2
    half = {key: tensor.bfloat16() for key, tensor in weights(1).items()}
    assert sorted(hashed(out / "text_encoder")) == sorted(described(half))
    (out / "unet/diffusion_pytorch_model.safetensors").unlink()
    run(*line, status=2)
    assert not (out / "unet/diffusion_pytorch_model.safetensors").exists()


def test_the_modules_of_a_sentence_transformer_are_copied(tmp_path):
    files = {
        "modules.json": [{"path": ""}, {"path": "1_Pooling"}, {"path": "2_Dense"}],
        "model.safetensors": tensors(0),
        "1_Pooling/config.json": {},
        "2_Dense/pytorch_model.bin": serialize(weights(1)),
    }
    folder = made(tmp_path / "in", files | {"projector.bin": serialize(weights(2))})
    report = run("sd-convert", folder, "-o", f"{tmp_path}/out/", "--json").json
    assert names(tmp_path / "out") == set(files)
    assert [item["file"] for item in report["left_out"]] == ["projector.bin"]
    assert "projector.bin" in report["warnings"][0]


def test_a_configuration_that_would_round_the_weights_gets_a_warning(tmp_path):
    folder = made(
        tmp_path / "in", {"model.safetensors": tensors(0), "config.json": {"dtype": "float16"}}
    )
    assert "says float16" in run("sd-convert", folder, "-o", f"{tmp_path}/a/").err
    assert not run("sd-convert", folder, "--dtype", "float16", "-o", f"{tmp_path}/b/").err


def test_the_hub_cache(tmp_path):
    data = safetensors.torch.save({"module.weight": torch.ones(9)})
    blob = f"blobs/{hashlib.sha256(data).hexdigest()}"
    files = {
        blob: data,
        "refs/main": b"abc",
        "snapshots/abc/config.json": {},
        "snapshots/old/model.safetensors": tensors(0),
    }
    model = made(tmp_path / "models--a--b", files)
    (model / "snapshots/abc/model.safetensors").symlink_to(f"../../{blob}")
    report = run("sd-verify", model, "--json").json
    assert (report["storages"], report["unchecked"], len(report["members"])) == (1, 0, 2)
    (model / blob).write_bytes(flipped(data, len(data) - 1))
    assert "SHA-256" in run("sd-verify", model / "snapshots/abc", status=1).out
    assert "Hugging Face cache" in run("sd-strip-prefix", model, "-i", "--json").json["warnings"][0]


def test_a_lone_shard_is_called_that(tmp_path):
    made(tmp_path, {"model-00001-of-00002.safetensors": tensors(0)})
    for tool in "sd-load", "sd-verify":
        assert "only a part" in run(tool, tmp_path / "model-00001-of-00002.safetensors").err
