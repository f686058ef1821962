"""Every fixture lists with the values that PyTorch found, and survives a rewrite."""

import zipfile

import pytest
import torch
from support import FIXTURES, expected, listing, load_trusted, run, snapshot

OTHER_FORMATS = ("safetensors", "sharded", "dcp", "not_checkpoints", "ancient_tar")
OPAQUE = ("sparse.pt", "nested.pt", "xla_tensors.pt", "zip_v1_10/training.pth")

CHECKPOINTS = sorted(
    str(path.relative_to(FIXTURES)).removesuffix(".expected.json")
    for path in FIXTURES.rglob("*.expected.json")
    if not any(word in str(path.relative_to(FIXTURES)) for word in OTHER_FORMATS)
)
FIELDS = ("path", "dtype", "shape", "device", "sha256")


def essentials(tensors):
    return [{field: tensor[field] for field in FIELDS} for tensor in tensors]


def loads_safely(path):
    try:
        torch.load(path, map_location="cpu", weights_only=True)
    except Exception:
        return False
    return True


@pytest.mark.parametrize("name", [name for name in CHECKPOINTS if not name.endswith(OPAQUE)])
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
    assert loads_safely(output) or not loads_safely(source)
    if not name.endswith("xla_tensors.pt"):  # their device is an argument, which the diff sees
        run("sd-diff", source, output)
    if format == "zip":
        assert zipfile.ZipFile(output).testzip() is None
        if "scalars_and_empty" in name:  # under mmap PyTorch gives two empty tensors one dtype
            original = snapshot(load_trusted(source, mmap=True))
        mapped = load_trusted(output, map_location=None, mmap=True)
        assert snapshot(mapped, layout) == original
