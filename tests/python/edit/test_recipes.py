"""sd-convert --recipe moves elements as PyTorch's own operations do, and --reverse undoes it."""

import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import ROOT, bits, load_trusted, run, save


def numbers(*shape, dtype=torch.float32):
    return (torch.randn(shape) * 50).to(dtype)


def assert_same(actual, wanted):
    assert actual.keys() == wanted.keys()
    for key, tensor in wanted.items():
        assert (actual[key].dtype, actual[key].shape) == (tensor.dtype, tensor.shape), key
        assert bits(actual[key]) == bits(tensor), key


def write_recipe(folder, steps):
    (folder / "recipe.json").write_text(json.dumps({"steps": steps}))
    return folder / "recipe.json"


def apply(folder, tensors, steps, *options, status=0):
    source, out = save(tensors, folder / "in.pt"), folder / "out.pt"
    out.unlink(missing_ok=True)
    recipe = write_recipe(folder, steps)
    result = run("sd-convert", source, "--recipe", recipe, "-o", out, *options, status=status)
    assert out.exists() == (status == 0)
    return result.err if status else load_trusted(out)


def check_both_ways(folder, tensors, steps, wanted):
    assert_same(apply(folder, tensors, steps), wanted)
    run("sd-verify", folder / "out.pt")
    assert_same(apply(folder, wanted, steps, "--reverse"), tensors)


def rope(weight, size):
    return weight.unflatten(0, (-1, size // 2, 2)).transpose(1, 2).flatten(0, 2)


def test_a_chain_of_all_reversible_steps(tmp_path):
    layer = {"fc.weight": numbers(5, 7), "qkv.weight": numbers(32, 3), "qkv.bias": numbers(32)}
    # In the order of text, expert 10 would come before expert 2.
    for e in sorted(range(12), key=str):
        layer |= {f"e.{e}.gate": numbers(4, 3), f"e.{e}.up": numbers(4, 3)}
    steps = [
        {"op": "rename", "from": "transformer.{rest*}", "to": "{rest*}"},
        {"op": "transpose", "from": "h.{n}.fc.weight"},
        {"op": "split", "from": "h.{n}.qkv.{p}", "parts": [2, 1, 1]}
        | {"to": ["h.{n}.q.{p}", "h.{n}.k.{p}", "h.{n}.v.{p}"]},
        {"op": "join", "from": ["h.{n}.e.{e}.gate", "h.{n}.e.{e}.up"], "to": "h.{n}.e.{e}.both"},
        {"op": "stack", "from": "h.{n}.e.{e}.both", "to": "h.{n}.experts"},
        {"op": "rope", "from": "h.{n}.q.weight", "head_size": 8},
    ]
    wanted = {"fc.weight": layer["fc.weight"].T}
    for p in "weight", "bias":
        parts = layer[f"qkv.{p}"].split([16, 8, 8])
        wanted |= {f"{name}.{p}": part for name, part in zip("qkv", parts, strict=True)}
    wanted["q.weight"] = rope(wanted["q.weight"], 8)
    both = [torch.cat([layer[f"e.{e}.gate"], layer[f"e.{e}.up"]]) for e in range(12)]
    wanted["experts"] = torch.stack(both)
    tensors = {f"transformer.h.0.{key}": tensor for key, tensor in layer.items()}
    check_both_ways(tmp_path, tensors, steps, {f"h.0.{key}": t for key, t in wanted.items()})


@pytest.mark.parametrize(
    "dtype", [torch.int8, torch.bfloat16, torch.float32, torch.float64, torch.complex128]
)
def test_transposing_any_width_and_size(tmp_path, dtype):
    """The largest take several tiles and threads, and none fills its last vector."""
    shapes = [(1, 9), (0, 3), (17, 33), (3, 70001), (70001, 3), (1031, 1531)]
    tensors = {f"{i}.weight": numbers(*shape, dtype=dtype) for i, shape in enumerate(shapes)}
    tensors["view.weight"] = numbers(40, 50, dtype=dtype)[3:, ::2]
    wanted = {key: tensor.T for key, tensor in tensors.items()}
    result = apply(tmp_path, tensors, [{"op": "transpose", "from": "{n}.weight"}])
    assert_same(result, wanted)
    assert all(tensor.is_contiguous() for tensor in result.values())


@pytest.mark.parametrize("dims", [(0, 1), (0, 2), (1, -1), (3, 0)])
def test_transposing_two_of_many_dimensions(tmp_path, dims):
    w = numbers(9, 20, 35, 66)
    step = {"op": "transpose", "from": "w", "dims": dims}
    check_both_ways(tmp_path, {"w": w}, [step], {"w": w.transpose(*dims)})


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("groups", [1, 3])
def test_parts_in_groups(tmp_path, dim, groups):
    w = numbers(36, 72, 144)
    grouped = w.movedim(dim, 0).unflatten(0, (groups, 6, -1)).split([4, 1, 1], 1)
    wanted = {n: t.flatten(0, 2).movedim(0, dim) for n, t in zip("qkv", grouped, strict=True)}
    step = {"op": "split", "from": "w", "to": list("qkv"), "parts": [8, 2, 2]}
    check_both_ways(tmp_path, {"w": w}, [step | {"dim": dim, "groups": groups}], wanted)


def test_steps_on_the_results_of_steps(tmp_path):
    w = numbers(3, 700, 640)
    steps = [
        {"op": "unstack", "from": "w", "to": "e.{i}"},
        {"op": "transpose", "from": "e.{i}"},
        {"op": "rope", "from": "e.{i}", "head_size": 64},
        {"op": "stack", "from": "e.{i}", "to": "w", "dim": 1},
    ]
    check_both_ways(tmp_path, {"w": w}, steps, {"w": torch.stack([rope(e.T, 64) for e in w], 1)})


def test_keys_may_change_places(tmp_path):
    a, b = numbers(2), numbers(2)
    step = {"op": "rename", "from": "{x}.{y}", "to": "{y}.{x}"}
    check_both_ways(tmp_path, {"a.b": a, "b.a": b}, [step], {"b.a": a, "a.b": b})


def test_resizing_keeps_a_tie(tmp_path):
    w = numbers(50, 6, dtype=torch.bfloat16)
    tensors = {"embed.weight": w, "head.weight": w}
    step = {"op": "resize", "from": "{name}.weight", "size": 53}
    grown = apply(tmp_path, tensors, [step])
    longer = torch.cat([w, w.double().mean(0).bfloat16().expand(3, 6)])
    assert_same(grown, dict.fromkeys(tensors, longer))
    assert grown["embed.weight"].data_ptr() == grown["head.weight"].data_ptr()
    cut = apply(tmp_path, tensors, [step | {"size": 4, "dim": 1}])
    assert_same(cut, dict.fromkeys(tensors, w[:, :4]))
    assert "no inverse" in apply(tmp_path, grown, [step], "--reverse", status=2)


def test_a_tied_name_is_stored_once_it_differs(tmp_path):
    w, source, out = numbers(3, 4), tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    save_file({"embed.weight": w}, source, {"head.weight": "embed.weight"})
    recipe = write_recipe(tmp_path, [{"op": "transpose", "from": "embed.weight"}])
    run("sd-convert", source, "--recipe", recipe, "-o", out)
    assert_same(load_file(out), {"embed.weight": w.T, "head.weight": w})
    write_recipe(tmp_path, [{"op": "transpose", "from": "{x}.weight", "to": "{x}.t"}])
    run("sd-convert", source, "--recipe", recipe, "-fo", out)
    assert_same(load_file(out), {"embed.t": w.T})
    assert safe_open(out, "pt").metadata()["head.t"] == "embed.t"


def test_it_combines_with_the_other_options(tmp_path):
    w = numbers(3, 4)
    state = {"state": {0: {"exp_avg": w * 2}}, "param_groups": [{"params": [0], "lr": 1}]}
    whole = {"model": {"module.fc.weight": w}, "optimizer": state, "epoch": 3}
    steps = [{"op": "transpose", "from": "fc.weight", "guess": "both are square"}]
    options = ["--strip-prefix", "--dtype", "float16"]
    result = apply(tmp_path, whole, steps, *options, "--remove", "optimizer")
    assert list(result) == ["model", "epoch"]
    assert_same(result["model"], {"fc.weight": w.T.half()})
    line = [tmp_path / "in.pt", "--recipe", tmp_path / "recipe.json", *options, "-n", "--json"]
    warnings = " ".join(run("sd-convert", *line).json["warnings"])
    assert "both are square" in warnings and "the optimizer" in warnings


MISTAKES = [
    ({"op": "transpose", "from": "a.{n}.wieght"}, ["a.{n}.wieght", "matches no key"]),
    ({"op": "transpose", "from": "a.0.bias"}, ["'a.0.bias' [6]"]),
    ({"op": "split", "from": "a.0.weight", "to": list("wxyz")}, ["'a.0.weight' [6, 4]", "1:1:1:1"]),
    ({"op": "split", "from": "a.0.weight", "to": list("xy"), "dim": 2}, ["no dimension 2"]),
    ({"op": "join", "from": ["a.0.weight", "a.2.weight"], "to": "x"}, ["[6, 4]", "[6, 5]"]),
    ({"op": "join", "from": ["a.{n}.weight", "a.{n}.bias"], "to": "x.{n}"}, ["[6, 4]", "[6]"]),
    ({"op": "join", "from": ["a.0.weight", "b"], "to": "x"}, ["no partner 'b'"]),
    ({"op": "stack", "from": "a.{n}.weight", "to": "x"}, ["a.2.weight", "index 1"]),
    ({"op": "rope", "from": "a.0.weight", "head_size": 4}, ["'a.0.weight' [6, 4]"]),
    ({"op": "rope", "from": "a.0.weight", "head_size": "head_dim"}, ["head_dim", "--config"]),
    ({"op": "rename", "from": "a.{n}.weight", "to": "x"}, ["a.2.weight", "'x'"]),
    ({"op": "rename", "from": "a.0.weight", "to": "a.0.bias"}, ["another entry"]),
    ({"op": "rename", "from": "a.{n}.weight", "to": "{m}"}, ["placeholder"]),
    ({"op": "rename", "from": "a.{n.weight", "to": "x"}, ["brace"]),
    ({"op": "rename", "from": "a.0.weight"}, ['"to"']),
    ({"op": "transpose", "from": "a.0.weight", "shape": [6, 4]}, ["[4, 6]", "[6, 4]"]),
    ({"op": "split", "from": "a.0.weight", "to": list("xy"), "part": [1, 2]}, ['"part"']),
    ({"op": "resize", "from": "a.0.weight", "size": 2**52}, ["--max-expansion"]),
    ({"op": "resize", "from": "a.0.weight", "size": -1}, ["-1"]),
    ({"op": "flip", "from": "a.0.weight"}, ["flip"]),
    ("transpose", ['"op"']),
]


@pytest.mark.parametrize(("step", "words"), MISTAKES)
def test_a_mistake_is_named_with_its_step(tmp_path, step, words):
    tensors = {"a.0.weight": numbers(6, 4), "a.0.bias": numbers(6), "a.2.weight": numbers(6, 5)}
    first = {"op": "rename", "from": "{all*}", "to": "{all*}"}
    message = apply(tmp_path, tensors, [first, step], status=2)
    assert [word for word in ["step 2", *words] if word not in message] == [], message


def test_a_weight_is_not_parted_from_its_scale(tmp_path):
    weight = numbers(4, 6).to(torch.float8_e4m3fn)
    tensors = {"m.fc.weight": weight, "m.fc.weight_scale": numbers(4, 1)}
    strip = {"op": "rename", "from": "m.{rest*}", "to": "{rest*}"}
    assert list(apply(tmp_path, tensors, [strip])) == ["fc.weight", "fc.weight_scale"]
    turn = {"op": "transpose", "from": "fc.weight"}
    for step in turn, {"op": "rename", "from": "fc.weight", "to": "other.weight"}:
        assert "--fold" in apply(tmp_path, tensors, [strip, step], status=2)
    plain = weight.float() * tensors["m.fc.weight_scale"]
    assert_same(apply(tmp_path, tensors, [strip, turn], "--fold"), {"fc.weight": plain.T})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sizes_come_from_the_configuration_as_editors_save_it(tmp_path, encoding):
    w = numbers(16, 2)
    step = {"op": "rope", "from": "größe", "head_size": "head_dim or text.dim / n_heads"}
    config = {"head_dim": None, "text": {"dim": 16.0}, "n_heads": 2}
    for name, value in ("config.json", config), ("steps.json", {"steps": [step]}):
        text = json.dumps(value, indent="\t", ensure_ascii=False)
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
    source, out = save({"größe": w}, tmp_path / "in.pt"), tmp_path / "out.pt"
    run("sd-convert", source, "--recipe", tmp_path / "steps.json", "-o", out)
    assert_same(load_trusted(out), {"größe": rope(w, 8)})


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("recipes/*.json")), ids=lambda path: path.stem)
def test_a_shipped_recipe_is_found_by_name_and_refuses_other_models(tmp_path, recipe):
    source = save({"fc.weight": numbers(2, 2)}, tmp_path / "in.pt")
    result = run("sd-convert", source, "--recipe", recipe.stem, "-n", cwd=tmp_path, status=2)
    assert "matches no key" in result.err
    assert recipe.stem in (ROOT / "man/statedict-recipes.5").read_text()


@pytest.mark.parametrize(
    "step",
    [
        {"op": "transpose", "from": "a"},
        {"op": "split", "from": "a", "to": ["x", "y"]},
        {"op": "join", "from": ["a", "b"], "to": "x"},
        {"op": "join", "from": ["a", "b"], "to": "x", "dim": 1},
        {"op": "rope", "from": "a", "head_size": 4},
        {"op": "resize", "from": "a", "size": 1},
    ],
)
def test_damaged_data_gets_no_fresh_checksum(tmp_path, step):
    a = numbers(400, 100)
    source = save({"a": a, "b": numbers(400, 100)}, tmp_path / "in.pt")
    source.write_bytes(source.read_bytes().replace(bits(a[0, :4]), bytes(16)))
    recipe = write_recipe(tmp_path, [step])
    for out in tmp_path / "out.pt", tmp_path / "out.safetensors":
        run("sd-convert", source, "--recipe", recipe, "-o", out, status=2)
        assert not out.exists()
