"""What the tests of -i share: checkpoints, a way to interrupt each step, and the judge."""

import os
import shutil
from collections import OrderedDict

import torch
from support import BUILD, keys, run
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.serialization import config

STRIP = "sd-strip-prefix"


def weights(prefix="", count=5, name="layer"):
    return OrderedDict(
        (f"{prefix}{name}{i}.weight", torch.arange(i, 40.0 + 3 * i)) for i in range(count)
    )


# The second one's tail is longer than a zip reader searches for end records, and takes two writes.
SHAPES = {"short": {}, "long": {"count": 40, "name": "n" * 30000}}


def faulty(kind="", step=0, **more):
    return {
        **os.environ,
        "LD_PRELOAD": str(BUILD / "lib" / "libstatedict_faults.so"),
        "ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":verify_asan_link_order=0",
        "FAULT_KIND": kind,
        "FAULT_STEP": str(step),
        **more,
    }


def calls_of(path):
    """The (call, offset, size) of each step that stripping a copy of the file takes."""
    copy, log = path.with_name("counted.pt"), path.with_name("calls")
    shutil.copy(path, copy)
    run(STRIP, copy, "-i", env=faulty(FAULT_LOG=str(log)))
    lines = [line.split() for line in log.read_text().splitlines()]
    copy.unlink()
    log.unlink()
    return [(call, int(offset), int(size)) for call, offset, size in lines]


def assert_loads_as(path, wanted):
    """In our tools, and in each of PyTorch's ways to find a storage."""
    assert keys(path, "--map-location", "cpu") == list(wanted)
    with config.patch({"load.calculate_storage_offsets": True}):
        computed = torch.load(path, mmap=True)
    for loaded in torch.load(path), torch.load(path, mmap=True), computed:
        assert list(loaded) == list(wanted)
        assert all(torch.equal(loaded[key], wanted[key]) for key in wanted)
    with FakeTensorMode():
        fake = torch.load(path)
    with open(path, "rb") as file:
        for lazy in torch.load(path, map_location="meta"), fake:
            assert list(lazy) == list(wanted)
            for key, tensor in wanted.items():
                file.seek(lazy[key].untyped_storage()._checkpoint_offset)
                assert file.read(tensor.nbytes) == tensor.numpy().tobytes()
