"""statedict.save, judged by torch.load and safetensors."""

import os
import signal
import threading
import time

import numpy
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from package import statedict
from statedict import _pickling
from support import FIXTURES, load_trusted, run, snapshot
from torch import nn


@pytest.mark.parametrize(
    "name",
    [path.name for path in sorted((FIXTURES / "tensors").glob("*.pt"))]
    + ["../training/python_objects.pth.tar", "../whole_model/model.pt"],
)
def test_torch_load_gives_back_what_was_saved(name, tmp_path):
    value = load_trusted(FIXTURES / "tensors" / name)
    statedict.save(value, tmp_path / "ours.pt")
    torch.save(value, tmp_path / "theirs.pt")
    ours, theirs = (load_trusted(tmp_path / name) for name in ("ours.pt", "theirs.pt"))
    assert snapshot(ours) == snapshot(theirs)


def test_an_optimizer_resumes_with_the_defaults_of_torch_load(tmp_path):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    statedict.save(state, tmp_path / "a.pt")
    assert snapshot(torch.load(tmp_path / "a.pt")) == snapshot(state)
    with pytest.warns(statedict.OmissionWarning, match="optimizer"):
        statedict.save(state, tmp_path / "a.safetensors", metadata={"step": "1"})
    with safetensors.safe_open(tmp_path / "a.safetensors", "pt") as file:
        assert file.metadata()["step"] == "1" and torch.equal(file.get_tensor("bias"), model.bias)
    assert "step: 1" in run("sd-load", tmp_path / "a.safetensors").out
    assert run("sd-load", tmp_path / "a.safetensors", "--json").json["metadata"]["step"] == "1"


def test_arrays_stay_arrays_where_the_format_has_them(tmp_path):
    arrays = {"a": numpy.arange(6, dtype=">i4").reshape(2, 3).T, "b": numpy.array(1.5)}
    statedict.save(arrays, tmp_path / "a.safetensors")
    statedict.save(arrays, tmp_path / "a.pt")
    numpy.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "a.safetensors"), arrays)
    assert type(load_trusted(tmp_path / "a.pt")["a"]) is numpy.ndarray


def test_lazy_tensors_are_saved_as_shards_without_being_loaded(tmp_path):
    with statedict.open(FIXTURES / "prefix/plain.pt") as weights:
        statedict.save(weights, f"{tmp_path}/model/", format="safetensors", max_shard_size=200)
    assert len(list(tmp_path.glob("model/*.safetensors"))) > 1
    run("sd-diff", FIXTURES / "prefix/plain.pt", tmp_path / "model")


@pytest.fixture
def through_blocks(monkeypatch):
    """Sends the CPU's storages the way of a device's, and calls a hook for each block."""
    hooks = []

    def describe(pickler, storage, dtype):
        produce = pickler._producer(storage)

        def hooked(offset, buffer):
            for hook in hooks:
                hook()
            produce(offset, buffer)

        external = (hooked, storage.nbytes(), "cpu", dtype, storage)
        return pickler._add(storage._cdata, storage, lambda: external)

    monkeypatch.setattr(_pickling._Pickler, "_storage", describe)
    return hooks


def test_a_device_is_read_in_blocks(through_blocks, tmp_path):
    blocks, state = [], {"w": torch.randn(3_000_001)}
    through_blocks.append(lambda: blocks.append(1))
    statedict.save(state, tmp_path / "a.pt")
    assert len(blocks) > 1 and torch.equal(torch.load(tmp_path / "a.pt")["w"], state["w"])


def test_ctrl_c_stops_a_save_and_leaves_the_old_file(through_blocks, tmp_path):
    blocks, path = [], tmp_path / "a.pt"
    path.write_bytes(b"old")

    def interrupt():
        blocks.append(1)
        if len(blocks) == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.02)

    through_blocks.append(interrupt)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            statedict.save({"w": torch.zeros(64 << 20, dtype=torch.uint8)}, path)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(blocks) < 60 and os.listdir(tmp_path) == ["a.pt"] and path.read_bytes() == b"old"


def test_refusals_write_nothing(tmp_path):
    quantized = load_trusted(FIXTURES / "tensors/quantized.pt")
    with pytest.raises(statedict.ConflictError):
        statedict.save(quantized, tmp_path / "a.safetensors")
    with pytest.raises(statedict.ArgumentError, match="pickle"):
        statedict.save({"f": lambda: 1}, tmp_path / "a.pt")
    with pytest.raises(statedict.ArgumentError, match="formats"):
        statedict.save({}, tmp_path / "a.pt", format="onnx")
    assert os.listdir(tmp_path) == []
