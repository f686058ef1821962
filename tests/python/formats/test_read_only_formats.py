"""Plain pickles, TorchScript archives, the tar format, and files that are no checkpoints."""

import io
import pickle
import shutil
import subprocess
import sys
import tarfile
import zipfile

import numpy
import pytest
import scripted
import torch
from support import (
    FIXTURES,
    described,
    hashed,
    load_trusted,
    old_python,
    peak_memory,
    run,
    snapshot,
    unsanitized,
)
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

TAR = FIXTURES / "constructed/ancient_tar.pth"


def dump(value, path, protocol=None):
    path.write_bytes(pickle.dumps(value, protocol))
    return path


@pytest.mark.parametrize("protocol", range(1, 6))
def test_plain_pickle(protocol, tmp_path):
    state = {"module.w": torch.rand(300, 70).t(), "module.n": torch.tensor(3)}
    whole = {"model": state, "rest": [{1, 2}, b"bytes", nn.Parameter(torch.ones(0))]}
    path = dump(whole, tmp_path / "a.pkl", protocol)
    assert hashed(path)[:2] == described(state)
    run("sd-load", path, "--map-location", "cpu", "-o", tmp_path / "out.pt")
    assert snapshot(torch.load(tmp_path / "out.pt")) == snapshot(whole)


def test_plain_pickle_of_a_model(tmp_path):
    model = nn.DataParallel(nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)))
    run("sd-strip-prefix", dump(model, tmp_path / "a.pkl"), "-o", tmp_path / "out.pt")
    loaded = load_trusted(tmp_path / "out.pt")
    assert described(loaded.state_dict()) == described(model.module.state_dict())


def test_plain_pickle_from_pytorch_1_1(tmp_path):
    code = "import pickle, sys, torch; pickle.dump({'w': torch.eye(3)}, open(sys.argv[1], 'wb'))"
    subprocess.run([old_python("1.1"), "-c", code, tmp_path / "a.pkl"], check=True)
    assert hashed(tmp_path / "a.pkl") == described({"w": torch.eye(3)})


@unsanitized
def test_plain_pickle_leaves_its_data_in_the_file(tmp_path):
    path = dump({"w": torch.ones(80 << 20, dtype=torch.uint8)}, tmp_path / "a.pkl")
    assert peak_memory("sd-load", path, "--hash") < 32 << 20
    path.unlink()


def write_torchscript(kind, tmp_path, python=None):
    """An archive, and its state dict as torch.jit.load gave it. PyTorch 2.16 writes none."""
    python = python or (sys.executable if hasattr(torch.jit, "script") else old_python("1.10"))
    paths = tmp_path / f"{kind}.pt", tmp_path / f"{kind}.state.pt"
    subprocess.run([python, scripted.__file__, kind, *paths], check=True)
    return paths


@pytest.mark.parametrize("kind", ["scripted", "traced"])
def test_torchscript_gives_its_state_dict(kind, tmp_path):
    path, state_path = write_torchscript(kind, tmp_path)
    state = torch.load(state_path)
    assert hashed(path) == described(state)
    report = run("sd-convert", path, "-o", tmp_path / "out.pt", "--json").json
    assert [part["file"] for part in report["left_out"]] == ["code/"]
    loaded = torch.load(tmp_path / "out.pt")
    assert described(loaded) == described(state)
    assert not any(tensor.requires_grad for tensor in loaded.values())
    scripted.Model().load_state_dict(loaded)


def test_torchscript_from_pytorch_1_10(tmp_path):
    run("sd-diff", *write_torchscript("scripted", tmp_path, old_python("1.10")))


def test_a_plain_attribute_of_torchscript_is_listed_and_named_when_left_out(tmp_path):
    plain, _ = write_torchscript("plain", tmp_path)
    assert [t["path"] for t in run("sd-load", plain, "--json").json["other_tensors"]] == [["plain"]]
    report = run("sd-convert", plain, "-o", tmp_path / "out.pt", "--json").json
    assert ["plain"] in [part.get("path") for part in report["left_out"]]


def test_frozen_torchscript_weights_are_seen_and_never_dropped(tmp_path):
    (tmp_path / "other").mkdir()
    frozen, other = (write_torchscript("frozen", at)[0] for at in (tmp_path, tmp_path / "other"))
    assert len(run("sd-load", frozen, "--json").json["other_tensors"]) == 2
    assert run("sd-diff", frozen, frozen, "--json").json["tensors_compared"] == 2
    assert len(run("sd-diff", frozen, other, "--json", status=1).json["differences"]) == 2
    assert "would lack weights" in run("sd-convert", frozen, "-o", tmp_path / "o.pt", status=2).err


@pytest.mark.parametrize("format", ["tar", "pickle", "torchscript"])
def test_read_only_formats_are_never_written(format, tmp_path):
    path = dump({"w": torch.ones(2, 2)}, tmp_path / "a.pt")
    if format != "pickle":
        shutil.copy(TAR if format == "tar" else FIXTURES / "not_checkpoints/torchscript.pt", path)
    before = path.read_bytes()
    assert run("sd-load", path, "--json").json["format"] == format
    assert "sd-convert" in run("sd-add-prefix", path, "--again", "-i", "-f", status=2).err
    run("sd-add-prefix", path, "--again", "--format", format, "-o", tmp_path / "b.pt", status=2)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def repack(path, format=tarfile.PAX_FORMAT, **changes):
    with tarfile.open(TAR) as old, tarfile.open(path, "w", format=format) as new:
        for member in old:
            data = changes.get(member.name, lambda data: data)(old.extractfile(member).read())
            if data is not None:
                member.size, member.mtime = len(data), 0.5  # the fraction needs a pax header
                new.addfile(member, io.BytesIO(data))
    return path


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_tar_as_pytorch_loads_it(format, tmp_path):
    path = repack(tmp_path / "a.pth", format)
    assert hashed(path) == described(load_trusted(path))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tensors": lambda data: None}, "'tensors' is missing"),
        ({"tensors": lambda data: data[:-4]}, "'tensors' is malformed"),
        ({"tensors": lambda data: data[:-8] + bytes([2, *[0] * 7])}, "reaches past the end"),
        ({"storages": lambda data: data.replace(b"K\x06K\x03", b"K\x07K\x03")}, "'storages' is"),
        ({"pickle": lambda data: data.replace(b"\x001", b"\x007")}, "'pickle' is malformed"),
    ],
)
def test_tar_that_contradicts_itself(changes, words, tmp_path):
    assert words in run("sd-load", repack(tmp_path / "a.pth", **changes), status=2).err


def npz():
    buffer = io.BytesIO()
    numpy.savez_compressed(buffer, w=numpy.ones(3))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ((FIXTURES / "not_checkpoints/package.pt").read_bytes(), "a torch.package archive"),
        ((FIXTURES / "not_checkpoints/exported.pt2").read_bytes(), "(.pt2)"),
        (b"GGUF\3\0\0\0" + bytes(16), "a GGUF model"),
        (b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:\x00", "an ONNX model"),
        (b"\x89HDF\r\n\x1a\n" + bytes(16), "an HDF5 file"),
        (npz(), "(npz)"),
        (b"\xfd7zXZ\0" + bytes(16), "an xz archive"),
        (pickle.dumps({"w": [1.0] * 3}), "a Python pickle without tensors"),
        (zipfile.ZipFile(FIXTURES / "prefix/plain.pt").read("plain/data.pkl"), "only the pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(content, words, tmp_path):
    (tmp_path / "model.pt").write_bytes(content)
    assert words in run("sd-load", tmp_path / "model.pt", status=2).err
