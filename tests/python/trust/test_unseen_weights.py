"""Tensors outside a plain state dict are listed, compared and checked, and not dropped unasked."""

import pytest
import torch
from damage import flipped
from support import FIXTURES, bits, load_trusted, run, save, snapshot
from torch import nn
from unusual import packed_state, quantized_model, with_extras

RANKS = FIXTURES / "ranks"


def paths(items):
    return [item["path"] for item in items]


def differences(tmp_path, a, b):
    files = save(a, tmp_path / "a.pt"), save(b, tmp_path / "b.pt")
    return paths(run("sd-diff", *files, "--json", status=1).json["differences"])


def test_a_wrapper_subclass_has_its_stated_dtype_and_shape(tmp_path):
    path = save(packed_state(), tmp_path / "in.pt")
    weight = run("sd-load", path, "--json").json["tensors"][0]
    assert (weight["path"], weight["dtype"], weight["shape"]) == (["fc.weight"], "float32", [3, 4])
    run("sd-load", path, "--into", save(packed_state(1), tmp_path / "same.pt"))
    wider = save(packed_state(rows=5), tmp_path / "wider.pt")
    report = run("sd-load", path, "--into", wider, "--json", status=1).json
    assert report["mismatched"] == ["fc.weight", "fc.bias"]
    assert differences(tmp_path, packed_state(), packed_state(1)) == [["fc.weight", "integers"]]


@pytest.mark.parametrize(
    "source",
    [
        "subclass",
        "quantized",
        "torch_2_16/fsdp2/model_world_size_4_rank_0.pt",
        "torch_2_4/fsdp1/model_world_size_2_rank_1.pt",
        "deepspeed_0_20/zero3_bf16/global_step2/zero_pp_rank_0_mp_rank_00_model_states.pt",
    ],
)
def test_leaving_out_weights_needs_consent(source, tmp_path):
    path = tmp_path / "in.pt"
    if "/" in source:
        path.write_bytes((RANKS / source).read_bytes())
    else:
        save(packed_state() if source == "subclass" else quantized_model(0), path)
    before = path.read_bytes()
    for options in (
        "--weights-only -i",
        "--weights-only -i --force",
        "--weights-only -i --skip-unsupported",
        "--weights-only -o out.pt",
        "-o out.safetensors",
    ):
        run("sd-convert", path, *options.split(), cwd=tmp_path, status=2)
        assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before
    assert "--weights-only" not in str(run("sd-verify", path, "--json").json["commands"])
    report = run("sd-convert", path, "--weights-only", "--skip-unsupported", "-if", "--json").json
    assert report["left_out"] and report["warnings"] and path.read_bytes() != before


def test_two_whole_models_differ_in_all_that_they_hold(tmp_path):
    assert differences(tmp_path, with_extras(), with_extras(stride=16.0)) == [["stride"]]
    assert differences(tmp_path, with_extras(), with_extras(slope=0.2)) == [["2.negative_slope"]]
    assert ["1.__class__"] in differences(tmp_path, with_extras(), with_extras(nn.SiLU))
    assert differences(tmp_path, quantized_model(0), quantized_model(1))


def test_against_a_state_dict_the_verdict_says_what_it_passed_over(tmp_path):
    whole = save(with_extras(), tmp_path / "whole.pt")
    state = save(with_extras().state_dict(), tmp_path / "state.pt")
    for inputs in (whole, state), (whole, state, state):
        report = run("sd-diff", *inputs, "--json").json
        assert ["stride"] in paths(report["not_checked"])
        assert "not checked" in report["verdict"]
        assert "not checked" in run("sd-diff", *inputs).out.splitlines()[0]


def test_the_attributes_of_a_lone_tensor_are_named(tmp_path):
    tensor = torch.ones(2)
    tensor.scale = torch.ones(3)
    path = save(tensor, tmp_path / "in.pt")
    assert run("sd-diff", path, path, "--json").json["not_checked"]
    assert run("sd-convert", path, "-o", tmp_path / "out.pt", "--json").json["left_out"] == []
    assert load_trusted(tmp_path / "out.pt").scale.tolist() == [1, 1, 1]


def test_a_whole_model_lists_and_checks_its_other_tensors(tmp_path):
    path = save(with_extras(stride=float("nan")), tmp_path / "in.pt")
    report = run("sd-load", path, "--json").json
    assert paths(report["tensors"]) == [["0.weight"], ["0.bias"]]
    assert sorted(t["shape"] for t in report["other_tensors"]) == [[1], [3], [4], [5], [6]]
    damaged = run("sd-verify", path, "--finite", "--json", status=1).json["damaged"]
    assert paths(damaged) == [["stride"]]


def test_a_cast_of_a_whole_model_is_that_of_half(tmp_path):
    path = save(with_extras(), tmp_path / "in.pt")
    run("sd-convert", path, "--dtype", "float16", "-i")
    cast, wanted = load_trusted(path), with_extras().half()
    for tensors in (nn.Module.parameters, nn.Module.buffers, lambda m: [m.stride, m.anchors]):
        assert snapshot(list(tensors(cast)), False) == snapshot(list(tensors(wanted)), False)


@pytest.mark.parametrize(
    "line", ["sd-diff IN IN", "sd-diff IN IN IN", "sd-load IN --hash", "sd-diff IN GOOD -q"]
)
def test_whatever_reads_a_storage_whole_tells_of_its_crc(line, tmp_path):
    tensor = torch.arange(100.0)
    good = save({"w": tensor}, tmp_path / "GOOD")
    data = good.read_bytes()
    (tmp_path / "IN").write_bytes(flipped(data, data.index(bits(tensor)) + 50))
    result = run(*line.split(), cwd=tmp_path, status=None)
    assert result.status != 0 and "checksum" in result.err
