"""sd-strip-prefix and sd-add-prefix, judged by load_state_dict and by PyTorch's own files."""

import shutil
from collections import OrderedDict

import corpus_lib
import pytest
import torch
from support import FIXTURES, keys, listing, load_trusted, run, save, save_legacy, snapshot
from torch import nn

PLAIN = FIXTURES / "prefix/plain.pt"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.pt"


@pytest.fixture
def saved(tmp_path):
    return lambda value, **options: save(value, tmp_path / "in.pt", **options)


def numbered(*names):
    return {name: torch.full((2,), float(i)) for i, name in enumerate(names)}


@pytest.mark.parametrize(
    "name",
    [
        "prefix/dataparallel.pt",
        "prefix/dataparallel_cuda0.pt",
        "prefix/ddp_cuda1.pt",
        "zip_v1_10/dataparallel_cuda0.pth",
        "legacy/v1_1_dataparallel_cuda0.pth",
        "legacy/v2_14_dataparallel_cuda0.pth",
    ],
)
def test_the_main_job(name, out):
    run("sd-strip-prefix", FIXTURES / name, "--map-location", "cpu", "-o", out)
    model = corpus_lib.Net()
    model.load_state_dict(torch.load(out), strict=True)
    assert snapshot(model.state_dict()) == snapshot(corpus_lib.net().state_dict())


@pytest.mark.parametrize(
    "name, options",
    [
        ("dataparallel", []),
        ("dataparallel", ["--prefix", "module"]),
        ("dataparallel_twice", ["--prefix", "module.module."]),
        ("dataparallel_twice", ["--all"]),
        ("compiled", ["--prefix", "_orig_mod"]),
        ("compiled_of_dataparallel", ["--all"]),
        ("dataparallel_of_compiled", ["--all"]),
    ],
)
def test_stripping_gives_what_the_bare_model_saves(name, options, out):
    result = run("sd-strip-prefix", FIXTURES / f"prefix/{name}.pt", *options, "-o", out)
    assert snapshot(torch.load(out)) == snapshot(torch.load(PLAIN))
    assert result.err == ""


@pytest.mark.parametrize(
    "options, name",
    [([], "dataparallel"), (["--prefix", "module.module"], "dataparallel_twice")],
)
def test_adding_gives_what_the_wrapped_model_saves(options, name, out):
    run("sd-add-prefix", PLAIN, *options, "-o", out)
    assert snapshot(torch.load(out)) == snapshot(torch.load(FIXTURES / f"prefix/{name}.pt"))


def test_one_layer_goes_and_a_note_names_the_rest(out):
    result = run("sd-strip-prefix", FIXTURES / "prefix/dataparallel_twice.pt", "-o", out)
    assert snapshot(torch.load(out)) == snapshot(torch.load(FIXTURES / "prefix/dataparallel.pt"))
    assert "'module.' remains in 10 keys; --all" in result.err


def test_only_whole_leading_components_go(saved, out):
    names = ["module.module.x", "module.x", "module.a.module.b", "module.submodule.c"]
    run("sd-strip-prefix", saved(numbered(*names)), "-o", out)
    wanted = numbered("module.x", "x", "a.module.b", "submodule.c")
    assert snapshot(torch.load(out)) == snapshot(wanted)


def test_all_removes_inner_wrappers_but_no_inner_module(saved, out):
    source = saved(numbered("module.a._orig_mod.w", "module.b.module._fsdp_wrapped_module.w"))
    run("sd-strip-prefix", source, "--all", "-o", out)
    assert keys(out) == ["a.w", "b.module.w"]


def test_optimizer_names_follow_and_training_resumes(saved, out):
    wrapped = nn.DataParallel(corpus_lib.net())
    optimizer = torch.optim.Adam(wrapped.named_parameters())
    corpus_lib.train_step(wrapped.module, optimizer, seed=1)
    state = {"model": wrapped.state_dict(), "optimizer": optimizer.state_dict(), "arch": "module.x"}
    run("sd-strip-prefix", saved(state), "-o", out)

    bare = torch.optim.Adam(wrapped.module.named_parameters())
    state["model"] = wrapped.module.state_dict()
    state["optimizer"]["param_groups"] = bare.state_dict()["param_groups"]
    assert snapshot(torch.load(out)) == snapshot(load_trusted(save(state, out.with_name("w.pt"))))


def test_a_key_that_is_also_a_value_changes_only_as_a_key(saved, out):
    key = "module.w"
    run("sd-strip-prefix", saved({"a": numbered(key), "name": key, "flags": {key: 1}}), "-o", out)
    assert snapshot(torch.load(out)) == snapshot(
        {"a": numbered("w"), "name": key, "flags": {key: 1}}
    )


def test_a_dict_with_two_paths_is_stripped_once_and_stays_shared(saved, out):
    shared = numbered("module.module.w")
    run("sd-strip-prefix", saved({"a": shared, "b": shared}), "-o", out)
    loaded = torch.load(out)
    assert loaded["a"] is loaded["b"] and list(loaded["a"]) == ["module.w"]


def test_select_leaves_the_other_use_of_a_shared_dict(saved, out):
    shared = nn.DataParallel(nn.Linear(2, 2)).state_dict()
    run("sd-strip-prefix", saved({"a": shared, "b": shared}), "--select", "a", "-o", out)
    loaded = torch.load(out)
    assert (list(loaded["a"]), list(loaded["a"]._metadata)) == (["weight", "bias"], [""])
    assert snapshot(loaded["b"]) == snapshot(shared)


def test_select_refuses_to_change_what_lies_outside_too(saved, out):
    shared = numbered("module.w")
    source = saved({"a": {"inner": shared}, "b": shared})
    result = run("sd-strip-prefix", source, "--select", "a", "-o", out, status=2)
    assert "outside the selection" in result.err and not out.exists()


def test_a_partial_prefix_warns_and_needs_force_in_place(tmp_path):
    path = shutil.copy(FIXTURES / "prefix/averaged_model.pt", tmp_path)
    before = keys(path)
    refused = run("sd-strip-prefix", path, "-i", status=2)
    assert "warning: only" in refused.err and "--force" in refused.err and keys(path) == before
    run("sd-strip-prefix", path, "-i", "--force")
    assert keys(path) == [key.removeprefix("module.") for key in before]


def test_no_prefix_is_a_note_and_the_output_is_written(out):
    assert "no key has the prefix" in run("sd-strip-prefix", PLAIN, "-o", out).err
    assert snapshot(torch.load(out)) == snapshot(torch.load(PLAIN))


def test_a_collision_names_both_keys(saved, out):
    result = run("sd-strip-prefix", saved(numbered("module.w", "w")), "-o", out, status=2)
    assert "'module.w' and 'w'" in result.err and not out.exists()


def test_a_collision_of_equal_bits_keeps_the_first(saved, out):
    nan = torch.tensor([float("nan")])
    source = saved({"module.w": nan, "module.b": torch.ones(1), "w": nan.clone()})
    assert "same bits" in run("sd-strip-prefix", source, "-o", out).err
    assert keys(out) == ["w", "b"]


@pytest.mark.parametrize(
    "name",
    [
        "whole_model/dataparallel_cuda0.pt",
        "zip_v1_10/whole_dataparallel.pth",
        "legacy/v1_1_whole_dataparallel.pth",
    ],
)
def test_a_pickled_wrapper_becomes_its_model(name, out):
    run("sd-strip-prefix", FIXTURES / name, "--map-location", "cpu", "-o", out)
    model = load_trusted(out, map_location=None)
    assert type(model) is corpus_lib.Net
    assert snapshot(model) == snapshot(load_trusted(FIXTURES / name).module)


def test_a_whole_model_keeps_its_real_child(saved, out):
    source = saved(corpus_lib.Box(module=nn.Linear(2, 2)))
    assert "real child" in run("sd-strip-prefix", source, "-o", out).err
    assert keys(out) == ["module.weight", "module.bias"]


def test_a_whole_model_is_wrapped_and_still_runs(saved, out):
    model, x = corpus_lib.net().eval(), corpus_lib.values(1, 2, 1, 4, 4)
    run("sd-add-prefix", saved({"model": model, "epoch": 3}), "-o", out)
    wrapped = load_trusted(out)["model"]
    assert type(wrapped) is nn.DataParallel and torch.equal(wrapped(x), model(x))
    assert list(wrapped.state_dict()) == list(nn.DataParallel(model).state_dict())


def test_adding_leaves_the_envelope_optimizer_and_rng(saved, out):
    model = corpus_lib.net()
    optimizer = torch.optim.Adam(model.parameters())
    corpus_lib.train_step(model, optimizer, seed=1)
    state = {
        "model": dict(model.state_dict()),
        "optimizer": optimizer.state_dict(),
        "best": torch.tensor(0.5),
        "rng": {"cpu": torch.get_rng_state()},
        "callbacks": {"early_stopping": {"best_score": torch.tensor(1.0)}},
    }
    run("sd-add-prefix", saved(state), "-o", out)
    state["model"] = {f"module.{key}": value for key, value in state["model"].items()}
    assert snapshot(torch.load(out)) == snapshot(load_trusted(save(state, out.with_name("w.pt"))))


def test_adding_twice_needs_again(out):
    source = FIXTURES / "prefix/dataparallel.pt"
    assert "--again" in run("sd-add-prefix", source, "-o", out, status=2).err
    run("sd-add-prefix", source, "--again", "-o", out)
    assert keys(out) == keys(FIXTURES / "prefix/dataparallel_twice.pt")


def test_adding_needs_a_state_dict(out):
    result = run("sd-add-prefix", FIXTURES / "roots/bare_tensor.pt", "-o", out, status=2)
    assert "no model's state dict" in result.err


def test_a_quantized_model_still_loads(saved, out):
    def quantized():
        return torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4)))

    model, other, x = quantized(), quantized(), torch.ones(1, 4)
    run("sd-strip-prefix", saved(nn.DataParallel(model).state_dict()), "-o", out)
    other.load_state_dict(torch.load(out))
    assert torch.equal(other(x), model(x))


def test_in_place_keeps_the_legacy_format_and_what_follows_it(tmp_path):
    path = save_legacy(numbered("module.w"), tmp_path / "in.pt")
    with path.open("ab") as file:
        torch.save({"second": 2}, file, _use_new_zipfile_serialization=False)
    run("sd-strip-prefix", path, "-i")
    with path.open("rb") as file:
        assert [list(load_trusted(file)), load_trusted(file)] == [["w"], {"second": 2}]
    assert "is left out" in run("sd-add-prefix", path, "-o", tmp_path / "out.pt").err


def test_a_dry_run_shows_every_key_and_writes_nothing(saved, out):
    result = run("sd-strip-prefix", saved(numbered("module.a", "module.b")), "-n", "-o", out)
    assert "module.a -> a\n  module.b -> b\n" in result.out and not out.exists()


def test_json_lists_the_changes(saved, out):
    source = saved({"model": OrderedDict(numbered("module.a"))}, tag="cuda:1")
    report = run("sd-strip-prefix", source, "--map-location", "cpu", "-o", out, "--json").json
    assert report["written"] and report["changes"] == [
        {"kind": "renamed", "path": ["model"], "from": "module.a", "to": "a"},
        {"kind": "moved", "path": [], "from": "cuda:1", "to": "cpu", "count": 1},
    ]
    assert listing(out)[0]["device"] == "cpu"
