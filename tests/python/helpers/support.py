"""What the tool tests share: running a tool, and judging its files with PyTorch."""

import hashlib
import json
import os
import pathlib
import subprocess
import sys
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import corpus_lib
import numpy
import pytest
import torch

ROOT = Path(__file__).resolve().parents[3]
FIXTURES = ROOT / "fixtures"
BUILD = Path(os.environ.get("STATEDICT_BUILD_DIR", ROOT / "build")).resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "libstatedict"
SETTINGS = (BUILD / "CMakeCache.txt").read_text()
SANITIZED = "STATEDICT_SANITIZE:STRING=\n" not in SETTINGS
PLAIN_POSIX = "STATEDICT_POSIX:BOOL=ON\n" in SETTINGS

# A sanitizer's finding must not pass for the exit status 1 that means "no".
os.environ.setdefault("ASAN_OPTIONS", "exitcode=99:allocator_may_return_null=1")
os.environ.setdefault("UBSAN_OPTIONS", "exitcode=99:print_stacktrace=1")

sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")

# Python 3.13 wrote the fixtures, and only it has this name.
sys.modules.setdefault("pathlib._local", pathlib)

unsanitized = pytest.mark.skipif(SANITIZED, reason="sanitizers change memory use and limits")

# Where versions of PyTorch disagree, the tools follow this one, as their manual says.
IS_JUDGE = torch.__version__ >= "2.16"
needs_the_judge = pytest.mark.skipif(not IS_JUDGE, reason="needs PyTorch 2.16 or later")


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(tool, *args):
    return [str(BUILD / "bin" / tool), *map(os.fspath, args)]


def run(tool, *args, status=0, **options):
    """Runs a tool and checks its exit status, unless that is None."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    if SANITIZED:  # the tools have their own runtime, which clashes with the one for Python
        options.setdefault("env", {**os.environ, "LD_PRELOAD": ""})
    done = subprocess.run(command(tool, *args), capture_output=True, timeout=600, **options)
    result = Result(done.returncode, done.stdout.decode(), done.stderr.decode())
    assert status is None or result.status == status, result
    return result


def peak_memory(tool, *args, status=0):
    """A run's largest resident size in bytes. A small parent starts it, as ours would count too."""
    measured = ["/usr/bin/time", "--quiet", "--format=%M", *command(tool, *args)]
    done = subprocess.run(measured, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert done.returncode == status, done.stderr
    return 1024 * int(done.stderr.split()[-1])


def listing(path, *args):
    return run("sd-load", path, "--json", *args).json["tensors"]


def keys(path, *args):
    """The last step of each tensor's path."""
    return [tensor["path"][-1] for tensor in listing(path, *args)]


def expected(path):
    """What PyTorch found in a fixture."""
    return json.loads(Path(f"{path}.expected.json").read_text(encoding="utf-8"))["tensors"]


def save(value, path, tag=None, **options):
    """torch.save, with a device tag such as "cuda:0" if one is given. Returns path."""
    corpus_lib.save(value, str(path), tag, **options)
    return path


def save_legacy(value, path, tag=None, **options):
    return save(value, path, tag, _use_new_zipfile_serialization=False, **options)


def load_trusted(path, **options):
    """Runs the file's pickle, so only for files that this project made."""
    return torch.load(path, **{"map_location": "cpu", "weights_only": False, **options})


def old_python(version):
    """An interpreter with PyTorch 1.10 or 1.1, where .ci/run puts it."""
    python = CACHE / f"pytorch-{version}" / "bin" / "python"
    if not python.exists():
        pytest.skip(f"PyTorch {version} is not installed; `.ci/run setup` installs it")
    return python


def bits(tensor):
    plain = tensor.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg()
    flat = plain.clone(memory_format=torch.contiguous_format).as_strided((plain.numel(),), (1,))
    return flat.view(torch.uint8).numpy().tobytes()


def described(tensors):
    """What hashed() should give for a flat dict of tensors."""
    return [
        (key, list(tensor.shape), hashlib.sha256(bits(tensor)).hexdigest())
        for key, tensor in tensors.items()
    ]


def hashed(path, **options):
    """The last key, the shape and the hash of each tensor that sd-load lists."""
    tensors = run("sd-load", path, "--json", "--hash", **options).json["tensors"]
    return [(tensor["path"][-1], tensor["shape"], tensor["sha256"]) for tensor in tensors]


def _describe_tensor(tensor, describe, layout):
    head = (type(tensor).__name__, tensor.dtype, tensor.requires_grad, describe(vars(tensor)))
    if tensor.is_nested:
        return head, [describe(part) for part in tensor.unbind()]
    if tensor.layout != torch.strided:
        return head, tensor.layout, tensor.shape, bits(tensor.to_dense())
    geometry = (tensor.shape, tensor.stride(), tensor.storage_offset()) if layout else tensor.shape
    if tensor.is_meta:
        return head, geometry
    if tensor.is_quantized:
        return head, geometry, bits(tensor.int_repr()), bits(tensor.dequantize())
    return head, geometry, bits(tensor), layout and describe(tensor.untyped_storage())


def snapshot(root, layout=True):
    """A value that is equal for two objects if their types, order, bits and sharing all are.

    Without layout, the tensors' strides, offsets and storages do not count.
    """
    numbers = {}
    alive = []

    def describe(value):
        if value is None or isinstance(value, (bool, int, str, bytes, type, torch.dtype)):
            return type(value), value
        if isinstance(value, (float, complex, numpy.generic)):
            return type(value), numpy.asarray(value).tobytes()
        if isinstance(value, torch.UntypedStorage):
            address = value.nbytes() and value.data_ptr()
            return value.nbytes(), address and numbers.setdefault(("at", address), len(numbers))
        if id(value) in numbers:
            return "again", numbers[id(value)]
        if not isinstance(value, tuple):
            numbers[id(value)] = len(numbers)
            alive.append(value)
        if isinstance(value, torch.Tensor):
            return _describe_tensor(value, describe, layout)
        if isinstance(value, numpy.ndarray) and value.dtype != object:
            return value.dtype.str, value.shape, value.tobytes()
        if isinstance(value, (set, frozenset)):
            return type(value), sorted(map(repr, value))
        attributes = describe(vars(value)) if hasattr(value, "__dict__") else None
        if isinstance(value, dict):
            return type(value), [(describe(k), describe(v)) for k, v in value.items()], attributes
        if isinstance(value, (list, tuple, deque)):
            return type(value), [describe(item) for item in value], attributes
        return type(value), repr(value) if attributes is None else attributes

    return describe(root)


def call(*command, **environment):
    """What any program prints, outside the checkout. It must succeed."""
    done = subprocess.run(
        list(map(os.fspath, command)),
        env={**os.environ, **{name: os.fspath(value) for name, value in environment.items()}},
        cwd="/",
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
