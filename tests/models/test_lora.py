"""PEFT judges --merge-lora, and --fold of an unmerged model, on small models of real classes."""

import copy
import json

import peft
import pytest
import torch
import transformers
from support import load_trusted, run, save
from torch import nn

TOKENS = torch.tensor([[1, 5, 9, 30, 2, 17]])
SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"intermediate_size": 48}


def llama(tied=False):
    config = transformers.LlamaConfig(**SIZES, attention_bias=True, tie_word_embeddings=tied)
    return transformers.LlamaForCausalLM(config)


def tied_llama():
    return llama(tied=True)


def gpt2():
    config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=4)
    return transformers.GPT2LMHeadModel(config)


def bert():
    return transformers.BertForSequenceClassification(transformers.BertConfig(**SIZES))


def layers():
    return nn.ModuleDict(
        {
            "line": nn.Conv1d(4, 6, 3),
            "image": nn.Conv2d(4, 6, 3),
            "point": nn.Conv2d(6, 6, 1),
            "volume": nn.Conv3d(2, 4, 2),
            "table": nn.Embedding(8, 8),
            "attention": nn.MultiheadAttention(8, 2),
        }
    )


ATTENTION = ["q_proj", "v_proj"]
CONVOLUTIONS = ["line", "image", "point", "volume"]
CASES = {
    "plain": (llama, "all-linear", {}),
    "patterns": (
        llama,
        ATTENTION,
        {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"layers\.1\..*q_proj": 3}},
    ),
    "rank-stabilised": (llama, ATTENTION, {"use_rslora": True}),
    "dora": (llama, "all-linear", {"use_dora": True}),
    "biases": (llama, ATTENTION, {"bias": "all"}),
    "lora bias": (llama, ATTENTION, {"lora_bias": True}),
    "embeddings": (llama, ["embed_tokens", "lm_head"], {}),
    "dora on embeddings": (llama, ["embed_tokens"], {"use_dora": True}),
    "saved modules": (llama, ATTENTION, {"modules_to_save": ["lm_head", "input_layernorm"]}),
    "tied": (tied_llama, ATTENTION, {}),
    "tied embedding": (tied_llama, ["embed_tokens"], {}),
    "tied head": (tied_llama, ["lm_head"], {}),
    "both tied layers": (tied_llama, ["embed_tokens", "lm_head"], {}),
    "saved tied head": (tied_llama, ATTENTION, {"modules_to_save": ["lm_head"]}),
    "saved tied embedding": (tied_llama, ATTENTION, {"modules_to_save": ["embed_tokens"]}),
    "conv1d": (gpt2, ["c_attn", "c_proj", "c_fc"], {}),
    "square conv1d": (gpt2, ["attn.c_proj"], {}),
    "dora on conv1d": (gpt2, ["c_attn", "c_proj"], {"use_dora": True}),
    "classifier": (bert, ["query", "value"], {"task_type": "SEQ_CLS"}),
    "convolutions": (layers, [*CONVOLUTIONS, "table"], {}),
    "dora on convolutions": (layers, CONVOLUTIONS, {"use_dora": True}),
    "attention": (layers, ["attention"], {}),
}


def trained(base, targets, options):
    config = peft.LoraConfig(r=4, lora_alpha=6, target_modules=targets, **options)
    model = peft.get_peft_model(copy.deepcopy(base), config).eval()
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def assert_within_one_rounding(actual, wanted, base):
    """PEFT may round the update before it adds it, which shows in the larger of the terms."""
    assert actual.keys() == wanted.keys()
    for key, tensor in wanted.items():
        assert actual[key].dtype == tensor.dtype
        size = tensor.float().abs() + base[key].float().abs()
        error = (actual[key].float() - tensor.float()).abs()
        assert (error <= torch.finfo(tensor.dtype).eps * size + 5e-7).all(), key


# A weight with two updates is rounded twice, so the bound of one rounding does not hold for it.
RUNS = [(case, torch.float32) for case in CASES]
RUNS += [(case, torch.bfloat16) for case in CASES if case != "both tied layers"]


@pytest.mark.parametrize(("case", "dtype"), RUNS, ids=str)
def test_the_weights_of_merge_and_unload(tmp_path, case, dtype):
    torch.manual_seed(0)
    make, targets, options = CASES[case]
    base = make().to(dtype).eval()
    model = trained(base, targets, options)
    adapter = tmp_path / "adapter"
    model.save_pretrained(adapter)
    source = save(base.state_dict(), tmp_path / "base.pt")
    unmerged = save(model.state_dict(), tmp_path / "unmerged.pt")
    reference = peft.PeftModel.from_pretrained(copy.deepcopy(base), adapter).merge_and_unload()
    wanted = reference.state_dict()

    run("sd-convert", source, "--merge-lora", adapter, "-o", tmp_path / "merged.pt")
    assert_within_one_rounding(load_trusted(tmp_path / "merged.pt"), wanted, base.state_dict())
    config = adapter / "adapter_config.json"
    run("sd-convert", unmerged, "--fold", "--lora-config", config, "-o", tmp_path / "folded.pt")
    assert_within_one_rounding(load_trusted(tmp_path / "folded.pt"), wanted, base.state_dict())

    if make is not layers and dtype == torch.float32:
        base.save_pretrained(tmp_path / "base")
        run("sd-convert", tmp_path / "base", "--merge-lora", adapter, "-o", f"{tmp_path}/tuned/")
        tuned = type(base).from_pretrained(tmp_path / "tuned")
        torch.testing.assert_close(tuned(TOKENS).logits, reference(TOKENS).logits)
        is_tied = json.loads((tmp_path / "tuned/config.json").read_text())["tie_word_embeddings"]
        assert is_tied == (base.config.tie_word_embeddings and not case.startswith("saved tied"))


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (peft.IA3Config(target_modules=ATTENTION, feedforward_modules=[]), "IA3"),
        (peft.LoHaConfig(target_modules=ATTENTION), "LOHA"),
        (peft.AdaLoraConfig(target_modules=ATTENTION, total_step=9), "ADALORA"),
        (peft.LoraConfig(target_modules=ATTENTION, init_lora_weights="olora"), "olora"),
        (peft.LoraConfig(target_modules=ATTENTION, trainable_token_indices=[1]), "trainable_token"),
    ],
)
def test_other_variants_are_refused_by_name(tmp_path, config, name):
    source = save(llama().state_dict(), tmp_path / "base.pt")
    peft.get_peft_model(llama(), config).save_pretrained(tmp_path / "adapter")
    assert (
        name in run("sd-convert", source, "--merge-lora", tmp_path / "adapter", "-n", status=2).err
    )


def neox():
    return transformers.GPTNeoXForCausalLM(transformers.GPTNeoXConfig(**SIZES))


def llava():
    vision = transformers.CLIPVisionConfig(**SIZES, image_size=8, patch_size=4)
    config = transformers.LlavaConfig(vision_config=vision, text_config=llama().config)
    return transformers.LlavaForConditionalGeneration(config)


def masked_bert():
    return transformers.BertForMaskedLM(transformers.BertConfig(**SIZES))


@pytest.mark.parametrize(
    ("make", "targets", "options", "status"),
    [
        (neox, ["query_key_value"], {"modules_to_save": ["lm_head"]}, 0),
        (llava, ["q_proj", "lm_head"], {}, 0),
        (gpt2, ["attn.c_proj", "lm_head"], {}, 0),
        (masked_bert, ["query"], {"modules_to_save": ["word_embeddings"]}, 2),
        (tied_llama, ["embed_tokens", "lm_head"], {"use_dora": True}, 2),
    ],
)
def test_files_that_differ_from_the_model_in_memory(tmp_path, make, targets, options, status):
    base = make().eval()
    base.save_pretrained(tmp_path / "base")
    model = trained(base, targets, options)
    model.save_pretrained(tmp_path / "adapter")
    run(
        "sd-convert", "base", "--merge-lora", "adapter", "-o", "tuned/", status=status, cwd=tmp_path
    )
    if status == 0:
        wanted = model.merge_and_unload()
        tuned = type(base).from_pretrained(tmp_path / "tuned")
        torch.testing.assert_close(tuned.state_dict(), wanted.state_dict())
