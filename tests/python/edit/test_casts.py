"""sd-convert --dtype gives PyTorch's bits on every path, and casts only what it should.

With STATEDICT_EXHAUSTIVE=1 the paths get all 2**32 float32 inputs, which takes some minutes.
"""

import copy
import ctypes
import os
import platform
import shutil
import subprocess

import numpy
import pytest
import torch
from safetensors.torch import load_file
from support import FIXTURES, IS_JUDGE, ROOT, bits, load_trusted, run, save, snapshot

EXHAUSTIVE = os.environ.get("STATEDICT_EXHAUSTIVE") == "1"
SOURCE = ROOT / "libstatedict/src"
PATH_SOURCES = [SOURCE / "numeric/half.c", SOURCE / "numeric/half_simd.c"]
TARGETS = [torch.float16, torch.bfloat16, torch.float32]
FLOAT8 = ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"]
FLOAT8 += ["e5m3fnu"] if hasattr(torch, "float8_e5m3fnu") else []

# Elsewhere PyTorch gives NaNs other bits.
SAME_NANS = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@pytest.fixture(autouse=True)
def one_thread():
    """PyTorch's threads spin, and its scalar code at the ends of their shares has other NaNs."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def assert_same_bits(actual, wanted):
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
    if not SAME_NANS:
        assert torch.equal(actual.isnan(), wanted.isnan())
        actual, wanted = actual[~wanted.isnan()], wanted[~wanted.isnan()]
    assert numpy.array_equal(*(t.flatten().view(torch.uint8).numpy() for t in (actual, wanted)))


def hard_numbers():
    """Every narrow float, and wide ones at and around each tie."""
    halves = torch.arange(2**16, dtype=torch.int32).to(torch.int16)
    lower = [tie + by for tie in range(0, 2**16, 2**12) for by in (-1, 0, 1)]
    singles = (halves.to(torch.int32)[:, None] << 16) + torch.tensor(lower, dtype=torch.int32)
    singles = singles.flatten().view(torch.float32)
    nudges = torch.tensor([-1, 0, 1, 2**28])
    doubles = (singles[1::12].double().view(torch.int64)[:, None] + nudges).flatten()
    random = numpy.random.default_rng(4).integers(-(2**63), 2**63 - 1, 2**16)
    numbers = {
        "float16": halves.view(torch.float16).clone(),
        "bfloat16": halves.view(torch.bfloat16).clone(),
        "float32": singles,
        "float64": torch.cat([doubles, torch.from_numpy(random)]).view(torch.float64),
    }
    for kind in FLOAT8:
        every = torch.arange(256).to(torch.uint8)
        numbers[f"float8_{kind}"] = every.view(getattr(torch, f"float8_{kind}"))
    return numbers


@pytest.mark.parametrize("dtype", TARGETS, ids=name_of)
def test_bits_and_overflows_are_pytorchs(dtype, tmp_path):
    numbers = hard_numbers()
    source, out = save(numbers, tmp_path / "in.pt"), tmp_path / "out.pt"
    report = run("sd-convert", source, "--dtype", name_of(dtype), "-o", out, "--json").json
    overflows = {}
    for key, cast in torch.load(out).items():
        if key != "float64" or dtype == torch.float32 or IS_JUDGE:  # older ones round it twice
            assert_same_bits(cast, numbers[key].to(dtype))
        overflows[key] = int((cast.isinf() & ~numbers[key].double().isinf()).sum())
    assert overflows["float64"] > 0
    assert {o["path"][0]: o["count"] for o in report["overflows"]} == {
        key: count for key, count in overflows.items() if count
    }


@pytest.mark.parametrize("dtype", TARGETS[:2], ids=name_of)
def test_a_float64_is_rounded_once(dtype, tmp_path):
    info = torch.finfo(dtype)
    first_tie, least = 1 + info.eps / 2, info.tiny * info.eps
    last_tie = info.max * (2 - info.eps / 2) / (2 - info.eps)
    above, below = 1 + 2**-40, 1 - 2**-40
    rounded = {
        first_tie: 1,
        first_tie * above: 1 + info.eps,
        (first_tie + info.eps) * below: 1 + info.eps,
        least / 2 * above: least,
        1e-300: 0,
        last_tie * below: info.max,
        1e300: torch.inf,
    }
    wide, wanted = torch.tensor(list(rounded.items()), dtype=torch.float64).T
    cast = convert({"w": torch.cat([wide, -wide])}, tmp_path, "--dtype", name_of(dtype))["w"]
    assert_same_bits(cast, torch.cat([wanted, -wanted]).to(dtype))


class FloatPath(ctypes.Structure):
    convert = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("lanes", ctypes.c_size_t),
        ("float16", convert),
        ("bfloat16", convert),
    ]


def test_the_portable_path_is_pytorchs(tmp_path):
    library = tmp_path / "paths.so"
    subprocess.run(
        ["cc", "-O3", "-shared", "-fPIC", f"-I{SOURCE}", *PATH_SOURCES, "-o", library], check=True
    )
    path = FloatPath.in_dll(ctypes.CDLL(str(library)), "sd_portable_floats")
    block = torch.arange(2**18, dtype=torch.int32)
    for start in range(-(2**31), 2**31, len(block) * (1 if EXHAUSTIVE else 127)):
        floats = (block + start).view(torch.float32)
        for dtype in (torch.float16, torch.bfloat16):
            cast = torch.empty_like(floats, dtype=dtype)
            getattr(path, name_of(dtype))(floats.data_ptr(), cast.data_ptr(), len(floats))
            assert_same_bits(cast, floats.to(dtype))


def compare_paths(tmp_path, compiler, emulator, step):
    program = tmp_path / "compare_paths"
    sources = [ROOT / "tests/casts/compare_paths.c", *PATH_SOURCES]
    flags = ["-std=c11", "-O2", "-Wall", "-Wextra", "-Wconversion", "-Werror", f"-I{SOURCE}"]
    subprocess.run([*compiler, *flags, *sources, "-o", program], check=True)
    command = [*emulator, program, str(step)]
    return subprocess.run(command, capture_output=True, text=True).stdout


def test_the_vector_path_agrees(tmp_path):
    verdict = compare_paths(tmp_path, ["cc"], [], step=1 if EXHAUSTIVE else 61)
    if verdict == "portable agrees\n" and not SAME_NANS:
        pytest.skip("this CPU has no vector path")
    assert verdict in ("avx2 agrees\n", "neon agrees\n")


def test_the_neon_path_agrees_under_emulation(tmp_path):
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        pytest.skip("needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user")
    compiler = ["aarch64-linux-gnu-gcc", "-static"]
    step = 1 if EXHAUSTIVE else 251
    assert compare_paths(tmp_path, compiler, ["qemu-aarch64"], step) == "neon agrees\n"


def test_an_old_cpu_gets_the_portable_path(tmp_path):
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("needs an x86-64 host with qemu-user")
    emulator = ["qemu-x86_64", "-cpu", "Nehalem"]
    assert compare_paths(tmp_path, ["cc"], emulator, step=2**16) == "portable agrees\n"


def trained():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.BatchNorm1d(7))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 5)).square().sum().backward()
    optimizer.step()
    return model, optimizer


def convert(value, tmp_path, *arguments):
    out = tmp_path / "out.pt"
    run("sd-convert", save(value, tmp_path / "in.pt"), *arguments, "-fo", out)
    return load_trusted(out)


def test_only_the_models_floats_are_cast(tmp_path):
    model, optimizer = trained()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    state |= {"loss": torch.tensor(0.1), "rng": torch.get_rng_state()}
    result = convert(state, tmp_path, "--dtype", "bfloat16")
    assert snapshot(result) == snapshot(state | {"model": model.bfloat16().state_dict()})


def test_optimizer_state_is_cast_when_selected_but_not_its_steps(tmp_path):
    model, optimizer = trained()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    result = convert(state, tmp_path, "--dtype", "float16", "--select", "optimizer")
    for moments in state["optimizer"]["state"].values():
        moments.update({key: moments[key].half() for key in ("exp_avg", "exp_avg_sq")})
    assert snapshot(result) == snapshot(state)
    alone = save(optimizer.state_dict(), tmp_path / "optimizer.pt")
    assert (
        "only if it is selected" in run("sd-convert", alone, "--dtype=float16", "-n", status=2).err
    )


def test_a_whole_model_keeps_its_parameters_and_ties(tmp_path):
    model = torch.nn.ModuleList([torch.nn.LSTM(3, 4), torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)])
    model[2].weight = model[1].weight
    model[1].bias.requires_grad = False
    result = convert(model, tmp_path, "--dtype", "bfloat16")
    wanted = copy.deepcopy(model).bfloat16()
    assert snapshot(dict(result.named_parameters())) == snapshot(dict(wanted.named_parameters()))
    assert result[2].weight is result[1].weight
    assert result[0]._flat_weights[0] is result[0].weight_ih_l0


@pytest.mark.parametrize(
    "name",
    [
        "tensors/views.pt",
        "tensors/flat_buffer.pt",
        "tensors/conj_neg.pt",
        "tensors/scalars_and_empty.pt",
        "tensors/subclass_and_attributes.pt",
        "tensors/parameters_mixed_requires_grad.pt",
        "tensors/sparse.pt",
        "constructed/big_endian.pt",
        "constructed/rezipped_deflate.pt",
        "legacy/v1_1_dataparallel_cuda0.pth",
    ],
)
def test_every_kind_of_tensor_is_cast(name, tmp_path):
    run("sd-convert", FIXTURES / name, "--dtype", "bfloat16", "-o", tmp_path / "out.pt")
    result = load_trusted(tmp_path / "out.pt")
    for key, old in load_trusted(FIXTURES / name).items():
        new, wanted = result[key], old.bfloat16() if old.is_floating_point() else old
        assert (type(new), new.layout, new.dtype) == (type(old), old.layout, wanted.dtype)
        assert (new.requires_grad, vars(new).keys()) == (old.requires_grad, vars(old).keys())
        assert bits(new.to_dense()) == bits(wanted.to_dense())


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested_tensors_are_cast(layout, tmp_path):
    nested = torch.nested.nested_tensor([torch.randn(1, 2), torch.randn(3, 2)], layout=layout)
    result = convert({"a.weight": nested}, tmp_path, "--dtype", "float16")["a.weight"]
    assert [bits(part) for part in result.unbind()] == [bits(p.half()) for p in nested.unbind()]


@pytest.mark.parametrize("output", [["-o", "out.safetensors"], ["-o", "out.pt"], ["-n"]])
def test_overflows_are_named_by_key(output, tmp_path):
    whole = torch.tensor([[1.0, 7e4], [float("inf"), 65519.0], [-1e9, 65520.0]])
    state = {"a.whole": whole, "a.tied": whole, "a.safe": whole[1], "a.column": whole[:, 0]}
    source = save(state | {"b": torch.ones(3)}, tmp_path / "in.pt")
    err = run("sd-convert", source, "--dtype", "float16", *output, "-q", cwd=tmp_path).err
    assert [line.split("warning: ")[1] for line in err.splitlines() if "infinite" in line] == [
        "'a.whole': 3 finite values became infinite in float16",
        "'a.tied': 3 finite values became infinite in float16",
        "'a.column': 1 finite value became infinite in float16",
    ]


def test_large_strided_tensors_on_several_threads(tmp_path):
    torch.manual_seed(1)
    base = torch.randn(1531, 2047)
    state = {"a.t": base.t(), "b.gaps": base.clone()[::2, 1::3], "c.half": base.half()[3:].t()}
    out = tmp_path / "out.safetensors"
    for dtype in TARGETS:
        source = save(state, tmp_path / "in.pt")
        run("sd-convert", source, "--dtype", name_of(dtype), "-j", "3", "-fo", out)
        for key, cast in load_file(out).items():
            assert_same_bits(cast, state[key].to(dtype).contiguous())
