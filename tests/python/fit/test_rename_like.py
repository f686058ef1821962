"""sd-rename --like: the right tensor under each key, or no file."""

import random
import re
import shutil

import pytest
import torch
from architectures import (
    ARCHITECTURES,
    Holder,
    bert,
    llama,
    renamed,
    resnet,
    sequential,
    trained,
    vit,
    within,
)
from fitting import assert_holds, commands, paste
from support import load_trusted, run, snapshot
from torch import nn


def rules_in(text):
    return [line.strip() for line in text.splitlines() if line.startswith("  --")]


def wrap_blocks(model):
    model.blocks = nn.Sequential(*(within("_orig_mod", block) for block in model.blocks))
    return model


def bare(model):
    return model


def under(path, inner=bare):
    return lambda model: within(path, inner(model))


WRAPPINGS = {
    "twice as once": (under("module.module"), under("module"), [r"'^module\.' ''"]),
    "twice as bare": (under("module.module"), bare, [r"'^module\.module\.' ''"]),
    "compiled before": (under("_orig_mod.module"), bare, [r"'^_orig_mod\.module\.' ''"]),
    "compiled after": (under("module._orig_mod"), under("module"), [r"'\b_orig_mod\.' ''"]),
    "compiled inside": (wrap_blocks, bare, [r"'\b_orig_mod\.' ''"]),
    "wanted inside": (bare, wrap_blocks, [r"'\bblocks\.(\d+)\.' 'blocks.\1._orig_mod.'"]),
    "lightning": (under("model"), bare, [r"'^model\.' ''"]),
    "peft": (under("base_model.model"), bare, [r"'^base_model\.model\.' ''"]),
    "wanted deeper": (under("encoder"), under("model.encoder"), ["'^' model."]),
    "renamed attribute": (under("backbone"), under("encoder"), [r"'^backbone\.' encoder."]),
}


@pytest.mark.parametrize("case", WRAPPINGS)
def test_wrappers(like, out, tmp_path, case):
    saved_as, wanted_as, rules = WRAPPINGS[case]
    model = wanted_as(vit())
    result = like(saved_as(trained(vit())).state_dict(), model.state_dict())
    assert rules_in(result.out) == [f"--rule {rule}" for rule in rules]
    state = load_trusted(out)
    model.load_state_dict(state, strict=True)
    assert_holds(state, wanted_as(trained(vit())).state_dict())
    paste(f"sd-rename in.pt {' '.join(rules_in(result.out))} -o again.pt", tmp_path)
    assert snapshot(load_trusted(tmp_path / "again.pt")) == snapshot(state)


@pytest.mark.parametrize("saved_as", [bare, under("module"), under("base_model.model")])
@pytest.mark.parametrize("wanted_as", [bare, under("model.encoder")])
def test_metadata_becomes_that_of_the_model(like, out, saved_as, wanted_as):
    wanted = wanted_as(resnet()).state_dict()
    like(saved_as(resnet()).state_dict(), wanted)
    assert list(load_trusted(out)._metadata.items()) == list(wanted._metadata.items())


def test_the_envelope_stays_and_the_optimizer_follows(like, out):
    def checkpoint(model):
        optimizer = torch.optim.SGD(model.named_parameters(), lr=0.1)
        return {"epoch": 3, "state_dict": model.state_dict(), "optimizer": optimizer.state_dict()}

    model = trained(resnet())
    like(checkpoint(within("model", model)), {"weights": resnet().state_dict()})
    assert snapshot(load_trusted(out)) == snapshot(checkpoint(model))


@pytest.mark.parametrize("model", [bert, lambda: Holder(fc=nn.Linear(4, 4), n=nn.LayerNorm(4))])
def test_gamma_and_beta(like, out, model):
    def old_name(key):
        key = re.sub(r"(LayerNorm|^n)\.weight", r"\1.gamma", key)
        return "bert." + re.sub(r"(LayerNorm|^n)\.bias", r"\1.beta", key)

    state = trained(model()).state_dict()
    result = like(renamed(state, old_name), model().state_dict())
    assert_holds(load_trusted(out), state)
    assert len(rules_in(result.out)) == 3


def test_one_branch_among_others(like, out):
    encoder = trained(resnet())
    moco = Holder(encoder_q=encoder, predictor=sequential(), encoder_k=resnet(classes=7))
    moco.register_buffer("queue", torch.zeros(8, 16))
    result = like(within("module", moco).state_dict(), resnet().state_dict())
    assert_holds(load_trusted(out), encoder.state_dict())
    assert "--drop 'module.encoder_k.*'" in rules_in(result.out)
    assert "--drop module.queue" in rules_in(result.out)
    assert not [path for path in load_trusted(out)._metadata if "encoder_k" in path]


@pytest.mark.parametrize(
    "paths", [("student", "teacher"), ("encoder_q", "encoder_k"), ("net.module", "ema_model")]
)
def test_twins_are_both_shown_and_nothing_is_written(like, out, tmp_path, paths):
    twins = [trained(resnet(), first).state_dict() for first in (1, 1000)]
    both = {f"{p}.{k}": v for p, twin in zip(paths, twins, strict=True) for k, v in twin.items()}
    result = like(both, within("model", resnet()).state_dict(), status=2)
    assert not out.exists()
    assert len(commands(result.out)) == 2
    firsts = set()
    for line in commands(result.out):
        paste(line, tmp_path)
        state = renamed(load_trusted(out), lambda key: key.removeprefix("model."))
        firsts.add(state["conv1.weight"].max().item())
        assert_holds(state, twins[state["conv1.weight"].max() > 1])
        out.unlink()
    assert firsts == {1, 1000}
    assert len(like(both, resnet().state_dict(), "--json", status=2).json["readings"]) == 2
    like(both, resnet().state_dict(), "--keep", f"{paths[1]}.*")
    assert_holds(load_trusted(out), twins[1])


def test_twins_in_the_target_are_ambiguous_too(like, out):
    like(resnet().state_dict(), Holder(a=resnet(), b=resnet()).state_dict(), status=2)
    assert not out.exists()


def test_the_fuller_twin_is_taken_whole(like, out):
    student, teacher = resnet(), trained(resnet())
    del student.fc
    like(Holder(student=student, teacher=teacher).state_dict(), resnet().state_dict())
    assert_holds(load_trusted(out), teacher.state_dict())


def test_a_new_head_is_named_and_the_rest_written(like, out):
    old, new = trained(resnet(classes=1000)), resnet(classes=5)
    new.extra = nn.Linear(3, 3)
    result = like(within("module", old).state_dict(), new.state_dict(), status=1)
    assert "fc.weight is [1000, 8], needs [5, 8]" in result.out and "extra.bias" in result.out
    state = load_trusted(out)
    assert_holds(state, {k: v for k, v in old.state_dict().items() if not k.startswith("fc.")})
    assert len(new.load_state_dict(state, strict=False).missing_keys) == 4
    report = like(within("module", old).state_dict(), new.state_dict(), "--json", status=1).json
    assert report["mismatched"] == ["fc.weight", "fc.bias"]
    assert report["missing"] == ["extra.weight", "extra.bias"]


def test_a_renamed_head_is_found_when_the_rest_fits(like, out):
    state = trained(resnet()).state_dict()
    like(renamed(state, lambda key: re.sub(r"^fc\.", "classifier.", key)), state)
    assert_holds(load_trusted(out), state)


def test_shared_parts_of_names_tell_equal_shapes_apart(like, out):
    state = trained(llama()).state_dict()
    like(renamed(state, lambda key: key.replace("_proj", "_lin")), state)
    assert_holds(load_trusted(out), state)


def test_equal_shapes_under_unrelated_names_are_ambiguous(like, out):
    state = llama().state_dict()
    other = renamed(state, lambda key: key.replace("gate_proj", "wa").replace("up_proj", "wb"))
    like(other, state, status=2)
    assert not out.exists()


@pytest.mark.parametrize("prefix", ["", "model."])
@pytest.mark.parametrize("leaves", [("a", "b"), ("weight", "bias")])
def test_shapes_alone_pair_nothing(like, out, prefix, leaves):
    def state(modules, leaves):
        return {
            f"{prefix}{module}.{leaf}": torch.zeros(i + 2, j + 2)
            for i, module in enumerate(modules)
            for j, leaf in enumerate(leaves)
        }

    result = like(state("uvw", leaves), state("xyz", ("weight", "bias")), status=1)
    assert "never paired by shape alone" in result.err
    assert not out.exists()


def test_a_lone_tensor_is_paired_if_nothing_else_is_left(like, out):
    state = trained(llama()).state_dict()
    source = renamed(state, lambda key: key.replace("lm_head", "probe"))
    like(source, state)
    assert_holds(load_trusted(out), state)
    like({**source, "other.weight": torch.zeros(3, 3)}, state, status=1)
    assert "lm_head.weight" not in load_trusted(out)


def test_layers_are_never_renumbered(like, out):
    state = trained(llama(5)).state_dict()
    source = {key: value for key, value in state.items() if ".0." not in key}
    like(source, llama(4).state_dict(), status=1)
    assert_holds(load_trusted(out), {k: v for k, v in source.items() if ".4." not in k})


def test_flat_parameters_cannot_be_renamed(like, out):
    flat = {f"_fsdp_wrapped_module.blocks.{i}._flat_param": torch.zeros(244) for i in range(3)}
    flat["_fsdp_wrapped_module.norm.weight"] = torch.zeros(4)
    result = like(flat, vit().state_dict(), status=1)
    assert "no rename can fix FSDP flat parameters" in result.err
    assert not out.exists()
    assert like(flat, vit().state_dict(), "--json", status=1).json["flat_parameters"] == 3


def test_keys_that_would_collide_are_not_chosen_between(like, out):
    state = trained(sequential()).state_dict()
    source = {**renamed(state, "module.{}".format), "0.bias": torch.zeros(8)}
    assert "would both become '0.bias'" in like(source, state, status=2).err
    like({**source, "0.bias": state["0.bias"].clone()}, state)
    assert_holds(load_trusted(out), state)


def test_odd_characters_in_keys(like, out, tmp_path):
    state = trained(sequential()).state_dict()
    source = renamed(state, "a+b (é).it's\\$1.{}".format)
    source["[x]*.y"] = source["\x1b[2J"] = torch.zeros(3, 3)
    wanted = renamed(state, "\\1$.{}".format)
    result = like(source, wanted)
    assert "\x1b" not in result.out
    paste(f"sd-rename in.pt {' '.join(rules_in(result.out))} -o again.pt", tmp_path)
    assert_holds(load_trusted(out), wanted)
    assert_holds(load_trusted(tmp_path / "again.pt"), wanted)


def test_dropping_in_place_needs_force(like, tmp_path):
    like(Holder(body=resnet(), head=sequential()).state_dict(), resnet().state_dict())
    path = shutil.copy(tmp_path / "in.pt", tmp_path / "own.pt")
    run("sd-rename", path, "--like", tmp_path / "target.pt", "-i", status=2)
    assert path.read_bytes() == (tmp_path / "in.pt").read_bytes()
    run("sd-rename", path, "--like", tmp_path / "target.pt", "-i", "--force")
    resnet().load_state_dict(load_trusted(path))


def test_a_rare_exception_among_many_keys(like, out):
    value = torch.zeros(1)
    keys = [f"layers.{i}.experts.{j}.weight" for i in range(60) for j in range(50)]
    source = {**{key: value for key in keys}, "head.weight": value, "cls.gamma": value}
    wanted = [f"model.{key}" for key in keys] + ["head.weight", "cls.weight"]
    result = like(source, dict.fromkeys(wanted, value))
    assert list(load_trusted(out)) == wanted
    assert len(rules_in(result.out)) == 2


def random_wrapping(rng, keys):
    """New names for keys, after up to three of the changes that people make."""
    names = {key: key.split(".") for key in keys}
    fresh = ["module", "_orig_mod", "net", "base_model", "wrapped", "inner", "backbone"]
    for _ in range(rng.randint(0, 3)):
        kind = rng.choice(["prefix", "prefix", "child", "blocks", "attribute"])
        word = rng.choice(fresh)
        sample = list(rng.choice(list(names.values())))
        at = rng.randrange(max(1, len(sample) - 1))
        if kind == "prefix":
            names = {key: [word, *name] for key, name in names.items()}
        elif kind == "attribute":
            inside = {".".join(name[:-1]) for name in names.values() if sample[at] in name[:-1]}
            if len(inside) > 1 and sample[at] in ("layers", "layer", "blocks", "mlp", "encoder"):
                for name in names.values():
                    name[:-1] = [f"my{w}" if w == sample[at] else w for w in name[:-1]]
        else:
            shown = re.escape(".".join(sample[: at + 1]) + ".")
            pattern = re.sub(r"(?<=\.)\d+(?=\\)", r"\\d+", shown) if kind == "blocks" else shown
            for name in names.values():
                if re.match(pattern, ".".join(name)):
                    name.insert(at + 1, word)
    return {key: ".".join(name) for key, name in names.items()}


def shuffled(rng, state):
    return dict(rng.sample(list(state.items()), len(state)))


@pytest.mark.parametrize("seed", range(60))
def test_random_wrappings_are_recovered(like, out, seed):
    rng = random.Random(seed)
    state = trained(rng.choice(ARCHITECTURES)()).state_dict()
    wrapped = renamed(state, random_wrapping(rng, state).get)
    source, wanted = (wrapped, state) if rng.random() < 0.6 else (state, wrapped)
    blank = {key: torch.zeros_like(value) for key, value in wanted.items()}
    result = like(shuffled(rng, source), shuffled(rng, blank))
    assert_holds(load_trusted(out), wanted)
    assert len(rules_in(result.out)) <= 5
    assert rules_in(like(shuffled(rng, source), shuffled(rng, blank)).out) == rules_in(result.out)


def test_wrappers_on_both_sides_where_shapes_say_nothing(like, out):
    bare = {f"layers.{i}.{name}.weight": torch.rand(2, 2) for i in range(4) for name in "ab"}
    wanted = {
        re.sub(r"(\d)", r"\1._orig_mod", key): tensor
        for key, tensor in reversed(bare.items())
        if ".1." not in key
    }
    like({f"module.{key}": tensor for key, tensor in bare.items()}, wanted)
    assert_holds(load_trusted(out), wanted)


def test_modules_that_are_equal_without_wrappers_are_not_guessed(like, out):
    keys = ["module.net.fc", "module.net._checkpoint_wrapped_module.fc"]
    source = {f"{key}.weight": torch.rand(2, 2) for key in keys}
    like(source, {"net._orig_mod.fc.weight": torch.rand(2, 2)}, status=1)
    assert not out.exists()


def test_a_real_child_named_module_is_no_wrapper(like, out):
    pairs = {
        "norm": "norm._orig_mod",
        "head": "head._orig_mod",
        "fc": "fc._orig_mod",
        "module.fc._orig_mod": "module._orig_mod.fc",
    }
    source = {f"{name}.weight": torch.rand(2, 2) for name in pairs}
    wanted = {f"{new}.weight": source[f"{old}.weight"] for old, new in pairs.items()}
    like(source, wanted)
    assert_holds(load_trusted(out), wanted)


def test_a_leftover_does_not_move_to_another_layer(like, out):
    def without(name):
        keys = [f"layers.{i}.{part}.weight" for i in range(3) for part in ("attn", "mlp")]
        return {key: torch.rand(2, 2) for key in keys if name not in key}

    like(without("1.attn"), without("2.attn"), status=1)
    assert "layers.1.attn.weight" not in load_trusted(out)
