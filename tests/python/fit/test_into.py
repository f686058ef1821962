"""sd-load --into, with load_state_dict() as the judge."""

import copy
import itertools
import random
import re

import pytest
import torch
from architectures import (
    ARCHITECTURES,
    Holder,
    llama,
    renamed,
    resnet,
    sequential,
    trained,
    vit,
    within,
)
from fitting import assert_holds, commands, paste
from support import load_trusted, run, save
from torch import nn


@pytest.fixture
def into(tmp_path):
    def into(source, target, *args, status=None):
        save(source, tmp_path / "in.pt")
        save(target, tmp_path / "target.pt")
        return run("sd-load", "in.pt", "--into", "target.pt", *args, status=status, cwd=tmp_path)

    return into


def verdict_of_pytorch(model, state):
    """Also counts what was really copied, which needs values other than -1 in state."""
    model = copy.deepcopy(model)
    tensors = [t for t in model.state_dict().values() if torch.is_tensor(t)]
    for tensor in tensors:
        tensor.fill_(-1)
    try:
        model.load_state_dict(state, strict=True)
        complaint = ""
    except RuntimeError as error:
        complaint = str(error)

    def listed(title):
        return re.findall(r'"([^"]*)"', "".join(re.findall(f"{title} key.*", complaint)))

    loaded = [tensor for tensor in tensors if (tensor != -1).all()]
    mismatched = re.findall(r'(?:size mismatch for |parameter named ")([^:"]*)', complaint)
    return {
        "fits": not complaint,
        "missing": sorted(listed("Missing")),
        "unexpected": sorted(listed("Unexpected")),
        "mismatched": sorted(mismatched),
        "needed": {"tensors": len(tensors), "parameters": sum(t.numel() for t in tensors)},
        "loaded": {"tensors": len(loaded), "parameters": sum(t.numel() for t in loaded)},
    }


def assert_agrees(into, model, state):
    wanted = verdict_of_pytorch(model, state)
    ours = into({"epoch": 1, "net": state}, model.state_dict(), "--json", status=1 - wanted["fits"])
    found = {name: ours.json[name] for name in wanted}
    assert {k: sorted(v) if isinstance(v, list) else v for k, v in found.items()} == wanted
    return wanted["fits"]


@pytest.mark.parametrize("seed", range(40))
def test_random_damage(into, seed):
    rng = random.Random(seed)
    model = rng.choice(ARCHITECTURES)()
    state = trained(model).state_dict()
    for key in rng.sample(list(state), rng.randint(0, 5)):
        damage = rng.choice(["remove", "rename", "reshape", "cast", "number"])
        value = state.pop(key)
        if damage != "remove":
            other = {"reshape": value.unsqueeze(0), "cast": value.double(), "number": 3}
            state[f"module.{key}" if damage == "rename" else key] = other.get(damage, value)
    if rng.random() < 0.3:
        del state._metadata
    assert_agrees(into, model, state)


@pytest.mark.parametrize(("version", "fits"), [(None, True), (1, True), (2, False)])
def test_an_absent_batch_counter(into, version, fits):
    state = trained(sequential()).state_dict()
    del state["1.num_batches_tracked"]
    state._metadata["1"] = {"version": version} if version else {}
    assert assert_agrees(into, sequential(), state) == fits


@pytest.mark.parametrize(("shape", "fits"), [([1], True), ([2], False), ([1, 1], False)])
def test_a_vector_for_a_scalar(into, shape, fits):
    state = {**sequential().state_dict(), "1.num_batches_tracked": torch.zeros(shape)}
    assert assert_agrees(into, sequential(), state) == fits


def test_tensors_that_cannot_be_copied(into):
    state = trained(sequential()).state_dict()
    state["0.bias"] = state["0.bias"].to("meta")
    state["3.bias"] = state["3.bias"].to_sparse()
    assert not assert_agrees(into, sequential(), state)
    into(state, state, status=0)
    assert "3.bias" in into(sequential().state_dict(), state, "--json").json["mismatched"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_old_weight_norm(into, tmp_path):
    new = Holder(fc=nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)))
    state = trained(Holder(fc=nn.utils.weight_norm(nn.Linear(3, 2)))).state_dict()
    assert assert_agrees(into, new, state)
    paste(commands(into(renamed(state, "module.{}".format), new.state_dict()).out)[0], tmp_path)
    new.load_state_dict(load_trusted(tmp_path / "in.fixed.pt"))
    del state["fc.weight_g"]
    assert not assert_agrees(into, new, state)


class Stateful(nn.Linear):
    def get_extra_state(self):
        return {"calls": 1}

    def set_extra_state(self, state):
        pass


def test_extra_state(into, tmp_path):
    model = Holder(fc=Stateful(2, 2))
    state = trained(Holder(fc=nn.Linear(2, 2))).state_dict()
    assert not assert_agrees(into, model, state)
    state["fc._extra_state"] = torch.ones(7)
    assert not assert_agrees(into, Holder(fc=nn.Linear(2, 2)), state)
    assert assert_agrees(into, model, state)
    (tmp_path / "model.json").write_text(run("sd-load", tmp_path / "target.pt", "--json").out)
    run("sd-load", "target.pt", "--into", "model.json", cwd=tmp_path)


def test_the_report_of_a_prefix(into):
    result = into(within("module", llama(32)).state_dict(), llama(32).state_dict(), status=1)
    assert "Missing (291 keys):\n  model.embed_tokens.weight\n" in result.out
    assert "\n  model.layers.{0..31}.self_attn.q_proj.weight\n" in result.out
    assert "\n  module.model.layers.{0..31}.mlp.up_proj.weight\n" in result.out
    assert "would load 0 of 291 tensors, 0 of 4,084 parameters" in result.out
    assert "the model would keep its initial weights" in result.out
    assert commands(result.out) == ["sd-rename in.pt --like target.pt -o in.fixed.pt"]
    assert max(map(len, result.out.splitlines())) <= 80


def expand(group):
    choices = []
    for part in group.split("."):
        ranges = [r.split("-") for r in part[1:-1].split(",")] if part[0] == "{" else []
        numbers = [str(n) for r in ranges for n in range(int(r[0]), int(r[-1]) + 1)]
        choices.append(numbers or [part])
    return [".".join(parts) for parts in itertools.product(*choices)]


@pytest.mark.parametrize("seed", range(5))
def test_groups_stand_for_exactly_their_keys(into, seed):
    rng = random.Random(seed)
    keys = [f"{i}.experts.{j}.w.{k}" for i in range(12) for j in range(11) for k in ("0", "01")]
    keys = rng.sample(keys, len(keys) - 2 * seed)
    target = dict.fromkeys(keys, torch.zeros(2))
    lines = into({"a.b": torch.zeros(3)}, target).out.split("Unexpected")[0].splitlines()[2:]
    found = [key for line in lines for key in expand(line.strip().replace("..", "-"))]
    assert sorted(found) == sorted(keys)
    assert len(lines) <= 2 + 2 * seed


@pytest.mark.parametrize("name", ["in.pt", "my model's $HOME.ckpt", "./-x.pth", "a.safetensors"])
def test_the_printed_command_fixes_it(tmp_path, name):
    state = trained(resnet()).state_dict()
    wrapped = Holder(module=trained(resnet()), probe=nn.Linear(2, 2)).state_dict()
    if name.endswith(".safetensors"):
        pytest.importorskip("safetensors.torch").save_file(wrapped, tmp_path / name)
    else:
        save(wrapped, tmp_path / name)
    save(resnet().state_dict(), tmp_path / "the target.pt")
    for _ in range(2):
        before = set(tmp_path.iterdir())
        result = run("sd-load", name, "--into", "the target.pt", status=1, cwd=tmp_path)
        paste(*commands(result.out), tmp_path)
        (fixed,) = set(tmp_path.iterdir()) - before
        run("sd-load", fixed, "--into", tmp_path / "the target.pt")
        assert_holds(load_trusted(fixed), state)


def test_a_listing_as_the_target(into, tmp_path):
    source = within("module", trained(vit())).state_dict()
    report = into(source, {"step": 1, "state_dict": vit().state_dict()}, "--json").json
    listed = run("sd-load", tmp_path / "target.pt", "--json").out
    (tmp_path / "model.json").write_text(listed)
    for target, options in [("model.json", {}), ("-", {"input": listed.encode()})]:
        arguments = ["in.pt", "--into", target, "--json"]
        found = run("sd-load", *arguments, status=1, cwd=tmp_path, **options).json
        assert {**found, "fix": 0} == {**report, "fix": 0}
        paste(found["fix"]["command"], tmp_path)
        vit().load_state_dict(load_trusted(tmp_path / "in.fixed.pt"))
        (tmp_path / "in.fixed.pt").unlink()


def test_several_state_dicts_need_choosing(into, tmp_path):
    source = {"G": within("module", trained(vit())).state_dict(), "D": resnet().state_dict()}
    target = {"G": vit().state_dict(), "D": resnet().state_dict()}
    assert "--select: 'G', 'D'" in into(source, vit().state_dict(), status=2).err
    assert "--target-select: 'G', 'D'" in into(source["D"], target, status=2).err
    into(source["D"], target, "--target-select", "D", status=0)
    paste(*commands(into(source, target, "--select", "G", status=1).out), tmp_path)
    fixed = load_trusted(tmp_path / "in.fixed.pt")
    assert_holds(fixed["G"], trained(vit()).state_dict())
    assert_holds(fixed["D"], source["D"])


def test_whole_models(into, tmp_path):
    into(sequential(), sequential(), status=0)
    result = into(nn.DataParallel(trained(sequential())), sequential(), status=1)
    paste(*commands(result.out), tmp_path)
    assert_holds(torch.load(tmp_path / "in.fixed.pt"), trained(sequential()).state_dict())


def test_a_partial_fix_says_what_is_left(into, tmp_path):
    result = into(within("module", resnet(1000)).state_dict(), resnet().state_dict(), status=1)
    assert "leaving 2 missing" in result.out
    paste(*commands(result.out), tmp_path, status=1)
    left = resnet().load_state_dict(load_trusted(tmp_path / "in.fixed.pt"), strict=False)
    assert left == (["fc.weight", "fc.bias"], [])


def test_each_of_two_readings_gets_a_command(into, tmp_path):
    twins = trained(Holder(student=sequential(), teacher=sequential()))
    found = set()
    for line in commands(into(twins.state_dict(), sequential().state_dict(), status=1).out):
        paste(f"{line} --force", tmp_path)
        found.add(load_trusted(tmp_path / "in.fixed.pt")["0.weight"].max().item())
    assert found == {twin[0].weight.max().item() for twin in twins.children()}


def test_no_command_where_none_would_help(into):
    result = into({"_fsdp_wrapped_module._flat_param": torch.zeros(99)}, vit().state_dict())
    assert "FSDP flat parameters, which no rename can fix" in result.out
    assert commands(result.out) == []
    assert commands(into(llama(2).state_dict(), llama(4).state_dict(), status=1).out) == []


def test_into_writes_nothing(into):
    assert "sd-rename --like" in into(vit().state_dict(), {}, "-o", "x.pt", status=2).err
