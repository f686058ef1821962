"""DeepSpeed, transformers, PEFT, diffusers and accelerate judge what we make of their folders."""

import os
import subprocess
import sys
from pathlib import Path

import accelerate
import diffusers
import peft
import pytest
import torch
import torch.distributed.checkpoint as dcp
import transformers
from huggingface_hub import snapshot_download
from support import described, run

TOKENS = torch.arange(8)[None]


@pytest.fixture(scope="module")
def zero(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zero")
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    script = Path(__file__).with_name("deepspeed_job.py")
    subprocess.run([sys.executable, script, folder, "3"], env=env, check=True)
    return folder


@pytest.mark.parametrize(
    "name", ["zero1", "zero2", "zero3", "bf16", "zero2_universal", "zero3_universal"]
)
def test_deepspeed_holds_the_merged_weights_and_moments(zero, name, tmp_path):
    run("sd-convert", zero / name, "-o", tmp_path / "out.pt")
    result = torch.load(tmp_path / "out.pt")
    for key, held in torch.load(zero / f"{name.removesuffix('_universal')}.pt").items():
        found = result["optimizer"]["state"][key] | {"weight": result["module"][key]}
        assert described({part: found[part] for part in held}) == described(held)
    assert result["module"]["head.bias"].shape == (17,)
    assert torch.equal(result["module"]["head.weight"], result["module"]["embed.weight"])


@pytest.mark.parametrize("name", ["zero2", "zero3"])
def test_deepspeeds_own_merge_agrees(zero, name, tmp_path, monkeypatch):
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    run("sd-convert", zero / name, "--weights-only", "-o", tmp_path / "out.pt")
    theirs = get_fp32_state_dict_from_zero_checkpoint(zero / name)
    assert sorted(described(torch.load(tmp_path / "out.pt"))) == sorted(described(theirs))


def llama(seed=0):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=32, num_hidden_layers=1, tie_word_embeddings=True, **sizes
    )
    return transformers.LlamaForCausalLM(config).eval()


def loads_as(folder, model, **options):
    loaded, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, **options
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    assert torch.equal(loaded(TOKENS).logits, model(TOKENS).logits)


def test_a_trainers_output_folder(tmp_path):
    model = llama()
    options = transformers.TrainingArguments(
        tmp_path / "run", max_steps=2, save_steps=2, use_cpu=True, report_to=[]
    )
    data = [{"input_ids": TOKENS[0], "labels": TOKENS[0]}] * 8
    transformers.Trainer(model, options, train_dataset=data).train()
    run("sd-convert", tmp_path / "run", "-o", f"{tmp_path}/out/")
    loads_as(tmp_path / "out", model.eval())
    assert not (tmp_path / "out/optimizer.pt").exists()


def test_accelerates_state_and_its_distributed_form(tmp_path):
    accelerator = accelerate.Accelerator(cpu=True)
    model = llama()
    accelerator.prepare(model, torch.optim.SGD(model.parameters()))
    accelerator.save_state(tmp_path / "plain")
    dcp.save({"model": model.state_dict()}, checkpoint_id=tmp_path / "fsdp/pytorch_model_fsdp_0")
    dcp.save({"optimizer": {"lr": 1}}, checkpoint_id=tmp_path / "fsdp/optimizer_0")
    for name in "plain", "fsdp":
        model.config.save_pretrained(tmp_path / name)
        run("sd-convert", tmp_path / name, "-o", f"{tmp_path}/{name}-out/")
        loads_as(tmp_path / f"{name}-out", model)


def test_a_peft_adapter(tmp_path):
    model = peft.get_peft_model(
        llama(), peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    )
    model.save_pretrained(tmp_path / "adapter")
    run("sd-convert", tmp_path / "adapter", "--format", "zip", "-o", f"{tmp_path}/out/")
    loaded = peft.PeftModel.from_pretrained(llama(), tmp_path / "out")
    assert torch.equal(loaded(TOKENS).logits, model.eval()(TOKENS).logits)


def test_a_diffusers_pipeline_and_its_variant(tmp_path):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DModel(8, block_out_channels=[8], norm_num_groups=2, **blocks)
    pipe = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler(7))
    pipe.save_pretrained(tmp_path / "pipe", max_shard_size="10KB")
    wanted = {key: tensor.bfloat16() for key, tensor in unet.state_dict().items()}
    pipe.to(torch.float16).save_pretrained(tmp_path / "half", variant="fp16")
    run("sd-convert", tmp_path / "pipe", "--dtype", "bfloat16", "-o", f"{tmp_path}/out/")
    loaded = diffusers.DDPMPipeline.from_pretrained(tmp_path / "out", torch_dtype=torch.bfloat16)
    assert described(loaded.unet.state_dict()) == described(wanted)
    assert loaded.scheduler.config.num_train_timesteps == 7
    run("sd-convert", tmp_path / "half", "--max-shard-size", "5KB", "-o", f"{tmp_path}/shards/")
    loaded = diffusers.DDPMPipeline.from_pretrained(
        tmp_path / "shards", variant="fp16", torch_dtype=torch.float16
    )
    assert described(loaded.unet.state_dict()) == described(unet.state_dict())


def test_a_model_in_the_hub_cache(tmp_path):
    name = "distilbert/distilgpt2"
    files = ["config.json", "model.safetensors", "vocab.json", "merges.txt", "tokenizer*.json"]
    cached = Path(snapshot_download(name, allow_patterns=files)).parents[1]
    assert run("sd-verify", cached, "--json").json["unchecked"] == 0
    run("sd-convert", cached, "--max-shard-size", "100MB", "-o", f"{tmp_path}/out/")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    tokens = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(
        "A test", return_tensors="pt"
    )
    assert tokens.input_ids.tolist() == [[32, 1332]]
    assert torch.equal(
        loaded(**tokens).logits,
        transformers.AutoModelForCausalLM.from_pretrained(name)(**tokens).logits,
    )
