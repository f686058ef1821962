"""Every fixture lists with the values that PyTorch found, and survives a rewrite."""

import functools
import hashlib
import operator
import zipfile

import pytest
import torch
from support import FIXTURES, IS_JUDGE, bits, expected, listing, load_trusted, run, snapshot

NAMES = sorted(
    str(path.relative_to(FIXTURES)).removesuffix(".expected.json")
    for path in FIXTURES.rglob("*.expected.json")
)
READABLE = [name for name in NAMES if not name.endswith(("package.pt", "exported.pt2"))]
OTHER_FORMATS = ("safetensors", "sharded", "dcp", "not_checkpoints", "ancient_tar")
CHECKPOINTS = [name for name in NAMES if not any(word in name for word in OTHER_FORMATS)]


def essentials(tensors):
    fields = ("path", "dtype", "shape", "device", "sha256", "layout", "shapes")
    return [
        {field: tensor.get(field) for field in fields}
        | {"parts": tensor["parts"] if "sparse" in tensor.get("layout", "") else None}
        for tensor in tensors
    ]


def loads_safely(path):
    try:
        torch.load(path, map_location="cpu", weights_only=True)
    except Exception:
        return False
    return True


@pytest.mark.parametrize("name", READABLE)
def test_lists_as_pytorch_does(name):
    assert essentials(listing(FIXTURES / name, "--hash")) == essentials(expected(FIXTURES / name))


@pytest.mark.parametrize("format", ["zip", "legacy"])
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_rewrite_changes_only_the_devices(name, format, tmp_path):
    source, output = FIXTURES / name, tmp_path / "out.pt"
    arguments = [source, "--map-location", "cpu", "--format", format, "-o", output]
    if format == "legacy" and ("untyped" in name or "nested" in name):
        assert "cannot load from the legacy format" in run("sd-load", *arguments, status=2).err
        return
    run("sd-load", *arguments)

    # Zip has no parts of storages, so there a tensor on one becomes a view of the whole.
    layout = (name, format) != ("constructed/python2_legacy.pth", "zip")
    original = snapshot(load_trusted(source), layout)
    assert snapshot(load_trusted(output, map_location=None), layout) == original
    if format == "zip" or not IS_JUDGE:  # which refuses all legacy files
        assert loads_safely(output) or not loads_safely(source)
    run("sd-diff", source, output)
    if format == "zip":
        assert zipfile.ZipFile(output).testzip() is None
        if "scalars_and_empty" in name:  # under mmap PyTorch gives two empty tensors one dtype
            original = snapshot(load_trusted(source, mmap=True))
        mapped = load_trusted(output, map_location=None, mmap=True)
        assert snapshot(mapped, layout) == original


@pytest.mark.parametrize(
    "name",
    ["constructed/ancient_tar.pth", "distributed/dcp_2ranks", "not_checkpoints/torchscript.pt"],
)
@pytest.mark.parametrize("format", ["zip", "legacy"])
def test_read_only_format_becomes_a_checkpoint_that_loads_by_default(name, format, tmp_path):
    output = tmp_path / "out.pt"
    run("sd-load", FIXTURES / name, "--map-location", "cpu", "--format", format, "-o", output)
    loaded = torch.load(output, weights_only=format == "zip" or not IS_JUDGE)
    for tensor in expected(FIXTURES / name):
        # An optimizer's state gets back the integer keys that a distributed checkpoint spells out.
        path = [int(s) if "dcp" in name and str(s).isdigit() else s for s in tensor["path"]]
        value = functools.reduce(operator.getitem, path, loaded)
        assert hashlib.sha256(bits(value)).hexdigest() == tensor["sha256"]
        assert list(value.shape) == tensor["shape"]
