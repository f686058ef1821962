"""sd-average sums in float64 and rounds once, and takes all else from its last input."""

from fractions import Fraction

import pytest
import torch
from safetensors.torch import save_file
from support import bits, load_trusted, needs_the_judge, run, save
from torch import nn


def average(folder, inputs, *options, status=0):
    paths = [save(value, folder / f"{i}.pt") for i, value in enumerate(inputs)]
    out = folder / "out.pt"
    out.unlink(missing_ok=True)
    result = run("sd-average", *paths, "-o", out, *options, status=status)
    assert out.exists() == (status == 0)
    return result.err if status else load_trusted(out)


@needs_the_judge
@pytest.mark.parametrize("weights", [None, "0.25,0.75", "-1.5, 0.1,2.4", "1,1,1"])
def test_the_bits_of_a_sum_in_float64(tmp_path, weights):
    dtypes = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
    factors = [float(word) for word in weights.split(",")] if weights else [1, 1, 1]
    # From subnormal numbers up to those near the largest.
    spans = {d: torch.logspace(-8, 3.5, 300_001, dtype=torch.float64) for d in dtypes}
    spans[torch.bfloat16] = torch.logspace(-41, 37, 300_001, dtype=torch.float64)
    inputs = [{str(d): (torch.randn_like(s) * s).to(d) for d, s in spans.items()} for _ in factors]
    result = average(tmp_path, inputs, *(["--weights", weights] if weights else []))
    for key, tensor in result.items():
        terms = [(t.real if t.is_complex() else t).double() for t in (one[key] for one in inputs)]
        total = sum(factor * term for factor, term in zip(factors, terms, strict=True))
        wanted = (total if weights else total / 3).to(tensor.dtype)
        assert torch.equal(tensor, wanted), key


def test_no_rounding_to_float32_on_the_way(tmp_path):
    """The exact sum lies just above a tie, and float32 would put it on the tie."""
    inputs = [{"w": torch.tensor([value]).bfloat16()} for value in (1, 2**-8, 2**-40)]
    result = average(tmp_path, inputs, "--weights", "1,1,1")
    assert Fraction(result["w"].item()) == 1 + Fraction(1, 128)


def training_state(epoch):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(epoch):
        model(torch.randn(4, 3)).square().sum().backward()
        optimizer.step()
    ema = {key: tensor + 1 for key, tensor in model.state_dict().items()}
    state = {"model": model.state_dict(), "ema": ema, "optimizer": optimizer.state_dict()}
    return state | {"epoch": epoch}


def mean_of(a, b):
    return {
        k: ((t.double() + a[k]) / 2).float() if t.is_floating_point() else t for k, t in b.items()
    }


def test_all_else_comes_from_the_last_input(tmp_path):
    a, b = training_state(1), training_state(2)
    result = average(tmp_path, [a, b])
    for part in "model", "ema":
        torch.testing.assert_close(dict(result[part]), mean_of(a[part], b[part]), rtol=0, atol=0)
    torch.testing.assert_close(result["optimizer"]["state"], b["optimizer"]["state"])
    assert result["epoch"] == 2 and result["model"]._metadata == b["model"]._metadata
    assert result["model"]["0.weight"].data_ptr() == result["model"]["2.weight"].data_ptr()
    ema = average(tmp_path, [a, b], "--select", "ema", "--weights-only")
    torch.testing.assert_close(dict(ema), mean_of(a["ema"], b["ema"]))


def test_inputs_may_differ_in_format_order_layout_and_dtype(tmp_path):
    a = {"v": torch.randn(3).half(), "w": torch.randn(40, 50).half()}
    b = {"w": torch.randn(50, 40).T, "v": torch.randn(3)}
    save_file(a, tmp_path / "a.safetensors")
    last = save({"state_dict": b}, tmp_path / "b.pt")
    run("sd-average", tmp_path / "a.safetensors", last, "-o", tmp_path / "out.pt")
    torch.testing.assert_close(load_trusted(tmp_path / "out.pt")["state_dict"], mean_of(a, b))


def test_whole_models_give_their_state_dict(tmp_path):
    models = [nn.Linear(2, 3), nn.Linear(2, 3)]
    assert "--weights-only" in average(tmp_path, models, status=2)
    wanted = mean_of(*(model.state_dict() for model in models))
    torch.testing.assert_close(dict(average(tmp_path, models, "--weights-only")), wanted)


def test_a_model_in_nested_dicts(tmp_path):
    def make():
        return {"encoder": {"weight": torch.randn(2, 2)}, "head": {"weight": torch.randn(2, 2)}}

    a, b = make(), make()
    result = average(tmp_path, [a, b])
    torch.testing.assert_close(result, {part: mean_of(a[part], b[part]) for part in a})


W = torch.ones(2, 3)


@pytest.mark.parametrize(
    ("other", "word"),
    [
        ({"fc.weight": W, "fc.bias": W[0]}, "fc.bias"),
        ({"module.fc.weight": W}, "fc.weight"),
        ({"fc.weight": W.T}, "[3, 2]"),
        ({"fc.weight": W.int()}, "int32"),
        ({"fc.weight": W.to(torch.float8_e4m3fn)}, "float8"),
        ({"fc.weight": W.to_sparse()}, "sparse"),
        ({"fc.weight": W.to("meta")}, "no data"),
    ],
)
def test_inputs_must_agree(tmp_path, other, word):
    assert word in average(tmp_path, [other, {"fc.weight": W}], status=2)
    assert word in average(tmp_path, [{"fc.weight": W}, other], status=2)


def test_quantized_weights_are_not_taken_from_the_last_input(tmp_path):
    weight = W.to(torch.int8)
    beside = {"fc.weight": weight, "fc.weight_scale": W[:, 0]}
    table = {"model": {"fc.weight": weight, "fc.bias": W[:, 0]}, "scales": {"fc": 0.5}}
    for value in beside, table:
        assert "quantized" in average(tmp_path, [value, value], status=2)


@pytest.mark.parametrize("weights", ["1", "1,2,3", "1,", "a,b", "nan,1", "0,5;0,5"])
def test_mistaken_weights(tmp_path, weights):
    assert "--weights" in average(tmp_path, [{"w": W}] * 2, "--weights", weights, status=2)


@pytest.mark.parametrize("which", [0, 1])
def test_every_input_is_checked_and_guarded(tmp_path, which):
    w = torch.randn(300, 200)
    paths = [save({"w": w}, tmp_path / f"{i}.pt") for i in range(2)]
    run("sd-average", *paths, "-fo", paths[which], status=2)
    paths[which].write_bytes(paths[which].read_bytes().replace(bits(w[0, :4]), bytes(16)))
    assert paths[which].name in run("sd-average", *paths, "-o", tmp_path / "out.pt", status=2).err
    assert not (tmp_path / "out.pt").exists()


def test_an_overflow_is_named(tmp_path):
    paths = [save({"w": torch.tensor([1.0, x]).half()}, tmp_path / f"{x}.pt") for x in (1.0, 6e4)]
    result = run("sd-average", *paths, "--weights", "-1,2", "-o", tmp_path / "out.pt")
    assert "'w': 1 finite value became infinite in float16" in result.err


@pytest.mark.parametrize(("alpha", "said", "status"), [(8, "products", 0), (64, "lora_alpha", 2)])
def test_adapters_need_one_scale_and_get_a_warning(tmp_path, alpha, said, status):
    for name, own in ("a", 8), ("b", alpha):
        (tmp_path / name).mkdir()
        save_file(
            {"fc.lora_A.weight": torch.ones(2)}, tmp_path / name / "adapter_model.safetensors"
        )
        (tmp_path / name / "adapter_config.json").write_text(f'{{"lora_alpha": {own}}}')
    assert said in run("sd-average", "a", "b", "-o", "out/", status=status, cwd=tmp_path).err
