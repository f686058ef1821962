"""What sd-rename --like must not do: choose, renumber, or part a weight from its meaning."""

import copy
import re

import pytest
import torch
from architectures import Holder, bert, llama, renamed, resnet, trained, vit
from fitting import assert_holds, commands, paste
from safetensors.torch import save_file
from support import load_trusted, run
from torch import nn
from torch.nn.utils import parametrizations, prune

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

METAS = {
    "model.": "",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "self_attn.": "attention.w",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
    "_proj": "",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
}


def replaced(state, words):
    def replace(key):
        for old, new in words.items():
            key = key.replace(old, new)
        return key

    return renamed(state, replace)


def wide_llama():
    model = llama(3)
    for layer in model.model.layers:
        layer.mlp.gate_proj, layer.mlp.up_proj = (nn.Linear(4, 12, bias=False) for _ in range(2))
        layer.mlp.down_proj = nn.Linear(12, 4, bias=False)
    return trained(model).state_dict()


def test_every_reading_is_counted_and_one_is_right(like, out, tmp_path):
    state = wide_llama()
    result = like(replaced(state, METAS), state, status=2)
    assert "4 readings" in result.err and not out.exists()
    right = 0
    for line in commands(result.out):
        paste(f"{line} --force", tmp_path)
        right += all(torch.equal(value, state[key]) for key, value in load_trusted(out).items())
    assert (len(commands(result.out)), right) == (4, 1)


def test_the_order_settles_it_and_the_rotary_rows_are_named(like, out):
    state = wide_llama()
    result = like(replaced(state, METAS), state, "--by-order")
    assert_holds(load_trusted(out), state)
    assert "llama-to-transformers" in result.err


def test_more_readings_than_are_shown(like):
    state = llama().state_dict()
    source = replaced(state, {"q_proj": "a", "k_proj": "b", "v_proj": "c", "o_proj": "d"})
    assert "and 20 more" in like(source, state, status=2).out
    report = like(source, state, "--json", status=2).json
    assert (report["reading_count"], len(report["readings"])) == (24, 4)


def test_queries_keys_and_values_go_by_their_meaning_and_not_their_order(like, out):
    state = trained(llama()).state_dict()
    names = {"q_proj": "query", "k_proj": "to_k", "v_proj": "wv", "o_proj": "proj_attn.0"}
    like(dict(reversed(replaced(state, names).items())), state, "--by-order")
    assert_holds(load_trusted(out), state)


def test_by_order_needs_one_sequence_of_shapes(like):
    state = wide_llama()
    source = replaced(state, METAS)
    norms_first = dict(sorted(source.items(), key=lambda item: "norm" not in item[0]))
    assert "does not settle" in like(norms_first, state, "--by-order", status=2).err


def test_the_alphabet_of_a_safetensors_file_is_no_order(like, tmp_path):
    state = wide_llama()
    like(state, state)
    names = {**METAS, "input_layernorm": "pre_norm", "post_attention_layernorm": "post_norm"}
    save_file(replaced(state, names), tmp_path / "a.safetensors")
    arguments = ["a.safetensors", "--like", "target.pt", "--by-order", "-n"]
    run("sd-rename", *arguments, status=2, cwd=tmp_path)


def linears(names, shapes):
    return {
        f"{name}.weight": torch.full(shape, float(i))
        for i, (name, shape) in enumerate(zip(names, shapes, strict=True))
    }


def test_numbered_layers_keep_their_order_under_other_numbers(like, out):
    shapes = [(4, 3), *[(4, 4)] * 11, (2, 4)]
    wanted = linears(["stem", *(f"blocks.{i}" for i in range(11)), "head"], shapes)
    source = linears(["first", *(f"features.{i + 1}" for i in range(11)), "last"], shapes)
    assert "count them the other way" in like(source, wanted).err
    assert like(source, wanted, "--by-order").err == ""
    assert_holds(load_trusted(out), wanted)


def test_stages_that_count_the_other_way_are_not_paired(like, out):
    shapes = [(4, 4), (4, 4), (3, 4), (2, 3)]
    source = linears([f"up.{i}" for i in (3, 2, 1, 0)], shapes)
    like(source, linears([f"up_blocks.{i}" for i in range(4)], shapes), "--by-order", status=1)
    assert not out.exists()


def test_a_pooler_does_not_become_part_of_a_head(like, out):
    wanted = bert()
    del wanted.pooler
    wanted.cls = Holder(transform=Holder(dense=nn.Linear(4, 4)), decoder=nn.Linear(4, 30))
    like(bert().state_dict(), wanted.state_dict(), "--by-order", status=1)
    assert not [key for key in load_trusted(out) if key.startswith("cls.")]


def test_a_norm_does_not_move_into_the_attention(like, out):
    source, wanted = llama(), llama()
    for ours, theirs in zip(source.model.layers, wanted.model.layers, strict=True):
        ours.last_norm, theirs.self_attn.inner_norm = nn.RMSNorm(4), nn.RMSNorm(4)
    like(source.state_dict(), wanted.state_dict(), status=1)
    assert not [key for key in load_trusted(out) if "inner_norm" in key]


def conv1d(state):
    return {key: t.T if t.dim() == 2 and "blocks" in key else t for key, t in state.items()}


def randomised(model):
    return {key: torch.randn_like(value) for key, value in model.state_dict().items()}


def split(state):
    result = {}
    for key, value in state.items():
        for name, part in zip("qkv", value.chunk(3) if "qkv" in key else [value], strict=False):
            result[key.replace("qkv", name)] = part
    return result


def test_transposed_weights_stay_and_are_named(like, out):
    state = randomised(vit())
    result = like(conv1d(state), state, status=1)
    assert "blocks.{0..2}.mlp.fc1.weight is transposed" in result.out
    assert "attn.proj.weight is square, and may be transposed" in result.out
    assert not [key for key in load_trusted(out) if re.search(r"fc\d.weight", key)]


def test_transposed_weights_without_a_bias_do_not_change_places(like, out):
    state = {key: value for key, value in randomised(vit()).items() if "bias" not in key}
    like(replaced(conv1d(state), {"fc1": "expand", "fc2": "reduce"}), state, status=1)
    assert not [key for key in load_trusted(out) if ".mlp." in key]


def test_fused_split_and_tied_are_named(like):
    state = randomised(vit())
    assert (
        "is fused; the model has it split into q, k and v"
        in like(state, split(state), status=1).out
    )
    remarks = like(split(state), state, "--json", status=1).json["remarks"]
    assert [remark["kind"] for remark in remarks] == ["split"] * 6
    model = llama()
    source = {key: value for key, value in model.state_dict().items() if "lm_head" not in key}
    assert "may be tied to model.embed_tokens" in like(source, model.state_dict(), status=1).out
    model.lm_head.weight = model.model.embed_tokens.weight
    assert "is tied to model.embed_tokens.weight" in like(source, model.state_dict(), status=1).out


DRAFTS = {
    "split": (lambda state: state, split),
    "joined": (split, lambda state: state),
    "transposed": (conv1d, lambda state: state),
    "all at once": (lambda state: replaced(conv1d(state), {"blocks": "h{x}", "fc": "w"}), split),
    "dropped": (lambda state: {**state, "probe.weight": torch.ones(2, 2)}, lambda state: state),
}


@pytest.mark.parametrize("case", DRAFTS)
def test_a_draft_makes_the_changes_that_no_rename_can(like, tmp_path, case):
    state = randomised(vit())
    source, wanted = (change(state) for change in DRAFTS[case])
    like(source, wanted, status=None)
    result = run("sd-rename", "in.pt", "--like", "target.pt", "--draft", "r.json", cwd=tmp_path)
    recipe = (tmp_path / "r.json").read_text()
    assert '"guess"' in recipe and "guess" in result.err and not re.search(r"\.\d\.", recipe)
    paste(*commands(result.out), tmp_path)
    assert_holds(load_trusted(tmp_path / "in.fixed.pt"), wanted)


def test_a_draft_marks_only_its_choices_and_replaces_only_a_recipe(like, tmp_path):
    state = wide_llama()
    like(replaced(state, {"gate_proj": "a", "up_proj": "b", "model.": ""}), state, status=2)
    arguments = ["in.pt", "--like", "target.pt", "--draft"]
    assert run("sd-rename", *arguments, "r.json", "--json", cwd=tmp_path).json["guesses"] == 2
    run("sd-rename", *arguments, "r.json", status=2, cwd=tmp_path)
    run("sd-rename", *arguments, "r.json", "--force", cwd=tmp_path)
    run("sd-rename", *arguments, "in.pt", "--force", status=2, cwd=tmp_path)
    assert len(load_trusted(tmp_path / "in.pt")) == len(state)


FORMS = {
    "weight norm": (parametrizations.weight_norm, nn.utils.weight_norm),
    "spectral norm": (parametrizations.spectral_norm, nn.utils.spectral_norm),
    "pruned": (lambda layer: prune.l1_unstructured(layer, "weight", 0.5),),
}


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("form", "apply"), [(f, a) for f, all in FORMS.items() for a in all])
def test_an_encoded_weight_is_refused_with_the_command_that_folds_it(
    like, out, tmp_path, form, apply, bias
):
    plain = nn.Sequential(nn.Linear(4, 5, bias), nn.Linear(5, 5))
    model = copy.deepcopy(plain)
    apply(model[0])
    inputs = torch.randn(3, 4)
    wanted = model.eval()(inputs)
    result = like(model.state_dict(), plain.state_dict(), status=2)
    assert form in result.err and not out.exists()
    into = run("sd-load", "in.pt", "--into", "target.pt", status=1, cwd=tmp_path)
    assert commands(into.out) == commands(result.out)
    paste(*commands(result.out), tmp_path)
    plain.load_state_dict(load_trusted(tmp_path / "in.folded.pt"))
    torch.testing.assert_close(plain(inputs), wanted)


def test_the_two_spellings_of_weight_norm_are_paired(like, out):
    new, old = (trained(Holder(fc=norm(nn.Linear(3, 2)))) for norm in FORMS["weight norm"])
    like(new.state_dict(), old.state_dict())
    assert_holds(load_trusted(out), old.state_dict())


W = torch.ones(4, 4)
NEEDED = {
    "LoRA": {
        "fc.base_layer.weight": W,
        "fc.lora_A.x.weight": W[:2],
        "fc.lora_B.x.weight": W[:, :2],
    },
    "LoRA adapter": {"fc.weight": W, "processor.fc_lora.down.weight": W[:2]},
    "ia3_l": {"fc.base_layer.weight": W, "fc.ia3_l.default": W[:, :1]},
    "float8": {"fc.weight": W.to(torch.float8_e4m3fn), "fc.weight_scale_inv": W[0, 0]},
    "quantized": {"fc.weight": W.to(torch.int8), "fc.SCB": W[0]},
    "quantized weights": {"fc.weight": W[:2].to(torch.uint8), "fc.weight.absmax": W[0]},
    "fc.bias": {"fc.weight": W, "fc.bias": W[0]},
}


@pytest.mark.parametrize("what", NEEDED)
def test_what_gives_a_weight_its_meaning_is_never_dropped(like, out, what):
    rest = {"other.weight": torch.ones(3)}
    assert what in like(NEEDED[what] | rest, {"fc.weight": W} | rest, status=2).err
    assert not out.exists()


def test_a_head_goes_whole_with_its_adapter_and_a_rule_is_consent(like, out):
    rest = {"body.weight": torch.ones(3), "norm.weight": torch.ones(2)}
    like(NEEDED["LoRA"] | rest, {"fc.weight": torch.ones(2, 4)} | rest, status=1)
    assert list(load_trusted(out)) == list(rest)
    like(NEEDED["fc.bias"] | rest, {"fc.weight": W} | rest, "--drop", "fc.bias")


def test_an_adapter_alone_is_called_one(like):
    adapter = {"base_model.model.fc.lora_A.weight": W[:2]}
    assert "--merge-lora" in like(adapter, {"fc.weight": W}, status=2).err


def test_the_user_is_told_if_the_optimizer_no_longer_suits(like):
    model = resnet()
    optimizer = torch.optim.SGD(model.parameters())
    source = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    assert "optimizer" not in like(source, model.state_dict()).err
    assert "another order" in like(source, dict(reversed(model.state_dict().items()))).err
    del model.fc
    assert "optimizer may not load" in like(source, model.state_dict()).err


def perceptron(*between):
    sizes = [(3, 4), (4, 4), (4, 4), (4, 4), (4, 2)]
    layers = [layer for size in sizes for layer in (nn.Linear(*size), *between)]
    return nn.Sequential(*layers).state_dict()


def test_equal_numbers_in_a_sequence_with_dropout_are_no_names(like, out):
    source, wanted = perceptron(nn.ReLU()), perceptron(nn.ReLU(), nn.Dropout())
    assert "numbers anew" in like(source, wanted, status=1).out
    assert list(load_trusted(out)) == ["0.weight", "0.bias"]
    like(source, wanted, "--by-order")
    assert_holds(load_trusted(out), dict(zip(wanted, source.values(), strict=True)))


def test_a_norms_bias_does_not_become_that_of_a_linear(like, out):
    source = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4)).state_dict()
    like(source, nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 4)).state_dict(), status=1)
    assert list(load_trusted(out)) == ["0.weight", "0.bias"]


def test_all_of_a_stage_that_counts_the_other_way_stays_unpaired(like, out):
    def decoder(name, numbers):
        names = [f"{name}.{i}.block" for i in numbers] + [f"{name}.{i}.grow" for i in numbers[:2]]
        stem = {f"stem.{i}.weight": torch.ones(i + 5) for i in range(6)}
        return stem | linears(names, [(4, 4), (3, 4), (2, 3), (9, 9), (9, 9)])

    like(decoder("up", [2, 1, 0]), decoder("up_blocks", [0, 1, 2]), status=1)
    assert not [key for key in load_trusted(out) if key.startswith("up")]


def test_a_layer_scale_is_not_dropped_but_a_whole_branch_with_its_norm_is(like):
    scaled, crossed = vit(), vit()
    for one, other in zip(scaled.blocks, crossed.blocks, strict=True):
        one.ls1 = Holder(gamma=nn.Parameter(torch.ones(4)))
        other.cross, other.norm3 = nn.Linear(4, 4), nn.LayerNorm(4)
    assert "blocks.0.ls1.gamma" in like(scaled.state_dict(), vit().state_dict(), status=2).err
    like(crossed.state_dict(), vit().state_dict())
