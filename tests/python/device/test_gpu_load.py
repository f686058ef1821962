"""sd-load --map-location cuda:N, and what it says when it cannot."""

import json
import os
import shutil
import subprocess

import pytest
import torch
from gpus import double, environment
from support import BUILD, FIXTURES, SANITIZED, command, expected, run, save

PLAIN = FIXTURES / "prefix/plain.pt"
machines = pytest.mark.parametrize("machine", ["double", "real"])


def load(path, spec, *args, **options):
    return run("sd-load", path, "--map-location", spec, *args, **options)


@machines
@pytest.mark.parametrize(
    "name", ["tensors/views.pt", "constructed/big_endian.pt", "legacy/v1_1_training.pth"]
)
def test_hashes_read_back_from_a_gpu_are_pytorchs(machine, name):
    tensors = load(FIXTURES / name, "cuda", "--hash", "--json", env=environment(machine)).json
    assert [(t["sha256"], t["device"], t["saved_device"]) for t in tensors["tensors"]] == [
        (t["sha256"], "cuda:0", t["device"]) for t in expected(FIXTURES / name)
    ]


@machines
def test_damage_is_found_on_the_way(machine, tmp_path):
    path = save({"w": torch.full((1000,), 1.5)}, tmp_path / "w.pt")
    path.write_bytes(path.read_bytes().replace(b"\0\0\xc0\x3f", b"\1\0\xc0\x3f", 1))
    assert "the data of 'w'" in load(path, "cuda:0", env=environment(machine), status=1).err


def test_pairs_send_each_storage_to_its_own_device():
    path = FIXTURES / "devices/model_parallel_cuda0_cuda1.pt"
    for spec, moves in [
        ("cuda:0=cuda:2", {("cuda:0", "cuda:2"), ("cuda:1", "cuda:1")}),
        ("cuda:0=cpu,cuda:1=cuda:2", {("cuda:0", "cpu"), ("cuda:1", "cuda:2")}),
    ]:
        tensors = load(path, spec, "--json", env=double(busy=0)).json["tensors"]
        assert {(tensor["saved_device"], tensor["device"]) for tensor in tensors} == moves


@pytest.mark.parametrize(
    "scene, text",
    [
        ({"driver": "none"}, "no NVIDIA driver"),
        ({"driver": "old"}, "driver is too old"),
        ({"gpus": 0}, "sees no GPU"),
        ({"gpus": 1}, "no such GPU: only cuda:0 is visible"),
        ({"visible": "2"}, "CUDA_VISIBLE_DEVICES is '2'"),
        ({"memory": 100}, "cuda:1: out of memory"),
    ],
)
def test_each_obstacle_has_its_message(scene, text):
    message = load(PLAIN, "cuda:1", env=double(**scene), status=2).err
    assert text in message and "plain.pt" in message and "--map-location cpu" in message


@pytest.mark.parametrize(
    "module, text",
    [("/absent.so", "cannot load the CUDA module"), ("libm.so.6", "is not the CUDA module")],
)
def test_a_wrong_module_matters_only_for_gpus(module, text):
    env = os.environ | {"STATEDICT_CUDA_MODULE": module}
    assert text in load(PLAIN, "cuda:0", env=env, status=2).err
    load(PLAIN, "cpu", env=env)


@pytest.mark.skipif(SANITIZED, reason="sanitizers change where dlopen() searches")
def test_the_module_is_found_beside_the_library_and_nowhere_else(tmp_path):
    """The library is preloaded from a folder of its own, to get away from any real module."""
    library = shutil.copy(BUILD / "lib/libstatedict.so", tmp_path / "libstatedict.so.0")
    env = double() | {"LD_PRELOAD": str(library), "STATEDICT_CUDA_MODULE": ""}
    module = double()["STATEDICT_CUDA_MODULE"]
    message = load(PLAIN, "cuda:0", env=env, cwd=os.path.dirname(module), status=2).err
    assert "is not installed" in message and "--map-location cpu" in message
    shutil.copy(module, tmp_path)
    load(PLAIN, "cuda:2", env=env)


def test_tools_do_not_link_cuda():
    linked = subprocess.run(["ldd", *command("sd-replica-check")], capture_output=True, text=True)
    assert "libstatedict" in linked.stdout
    assert "libcu" not in linked.stdout


def test_a_hang_is_an_error():
    env = double(hang="0:2") | {"STATEDICT_GPU_TIMEOUT": "0.2"}
    assert "cuda:0: hangs" in load(PLAIN, "cuda:0", env=env, status=2).err


def test_the_python_package_loads_onto_a_real_gpu(tmp_path):
    environment("real")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    from package import statedict

    base = torch.randn(300, 200)
    path = save({"a": base, "b": base.t()[2:], "c": base.bfloat16()}, tmp_path / "a.pt")
    ours, theirs = statedict.load(path, "cuda:0"), torch.load(path, "cuda:0")
    assert all(ours[key].is_cuda and torch.equal(ours[key], theirs[key]) for key in theirs)
    ours["a"].zero_()
    assert not ours["b"].any() and statedict.diff(theirs, path).equal
    statedict.save(theirs, tmp_path / "b.pt")
    run("sd-diff", path, tmp_path / "b.pt")


def test_the_benchmarks_program_runs(tmp_path):
    program = BUILD / "tests/gpu/bench_gpu_double"
    done = subprocess.run([program, tmp_path, "0"], env=double(), capture_output=True, check=True)
    assert done.stdout.count(b"GB/s") == 13
    assert min(json.loads((tmp_path / "40.json").read_text()).values()) > 0
