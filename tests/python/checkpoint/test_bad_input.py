"""Bad input gets exit 2 and its cause, and harms no file."""

import io
import os
import pickle
import resource
import shutil
import stat
import zipfile
from collections import OrderedDict

import pytest
import torch
from support import FIXTURES, keys, run

WRAPPED = FIXTURES / "prefix/dataparallel.pt"
LEGACY = FIXTURES / "legacy/v2_14_dataparallel_cuda0.pth"


def refusal(path):
    """The message that each tool gives for an input that it cannot read."""
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    messages = [
        run(*arguments, status=2).err
        for arguments in (
            ("sd-load", path),
            ("sd-diff", WRAPPED, path),
            ("sd-strip-prefix", path, "-i"),
        )
    ]
    assert all(path.name in message and message.count("\n") >= 2 for message in messages)
    assert before == {file: file.read_bytes() for file in path.parent.iterdir()}
    return messages[0]


class Storage(tuple):
    pass


class Call:
    def __init__(self, function, *args):
        self.reduced = function, args

    def __reduce__(self):
        return self.reduced


def craft(path, value, data=bytes(16)):
    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            return tuple(item) if isinstance(item, Storage) else None

    buffer = io.BytesIO()
    Pickler(buffer, 2).dump(value)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a/data.pkl", buffer.getvalue())
        archive.writestr("a/data/0", data)
        archive.writestr("a/version", "3\n")
    return path


def tensor(count=4, offset=0, shape=(4,), strides=(1,), key="0"):
    storage = Storage(("storage", torch.FloatStorage, key, "cpu", count))
    return Call(
        torch._utils._rebuild_tensor_v2, storage, offset, shape, strides, False, OrderedDict()
    )


def test_the_crafted_file_is_sound(tmp_path):
    path = craft(tmp_path / "x.pt", {"w": tensor()})
    assert keys(path) == list(torch.load(path)) == ["w"]


@pytest.mark.parametrize(
    "claim, cause",
    [
        ({"shape": (5,)}, "'w' cannot be read: it reaches past the end"),
        ({"offset": 1}, "past the end"),
        ({"offset": -1}, "negative"),
        ({"strides": (-1,)}, "negative"),
        ({"strides": (2**62,)}, "overflow"),
        ({"shape": (2**40, 2**40), "strides": (0, 0)}, "overflow"),
        ({"shape": (2**70,)}, "64-bit"),
        ({"shape": (4, 1)}, "malformed"),
        ({"count": 5}, "has 16 bytes, but its storage needs 20"),
        ({"count": 2**62}, "overflows"),
        ({"count": -1}, "negative"),
        ({"key": "../1"}, "'data/../1' is missing"),
    ],
)
def test_false_claims(claim, cause, tmp_path):
    assert cause in refusal(craft(tmp_path / "x.pt", {"w": tensor(**claim)}))


@pytest.mark.parametrize("source", [WRAPPED, LEGACY], ids=["zip", "legacy"])
@pytest.mark.parametrize("share", [0.02, 0.3, 0.6, 0.9, 0.999])
def test_cut_off(source, share, tmp_path):
    content = source.read_bytes()
    (tmp_path / "x.pt").write_bytes(content[: int(share * len(content))])
    assert "cut off" in refusal(tmp_path / "x.pt")


@pytest.mark.parametrize(
    "content, cause", [(b"", "empty"), (b"\x01hello\n" * 9, "not a checkpoint")]
)
def test_not_a_checkpoint(content, cause, tmp_path):
    (tmp_path / "x.pt").write_bytes(content)
    assert cause in refusal(tmp_path / "x.pt")


def test_a_missing_file(tmp_path):
    assert "No such file" in refusal(tmp_path / "x.pt")


def test_a_damaged_pickle_is_not_believed(tmp_path):
    (tmp_path / "x.pt").write_bytes(WRAPPED.read_bytes().replace(b"conv.bias", b"conv.bxas"))
    assert "checksum" in refusal(tmp_path / "x.pt")


def test_code_in_a_file_is_kept_but_never_run(tmp_path):
    witness = tmp_path / "ran"
    source = craft(tmp_path / "x.pt", {"module.w": tensor(), "x": Call(os.mkdir, str(witness))})
    assert "mkdir(" in run("sd-load", source).out
    run("sd-strip-prefix", source, "-o", tmp_path / "y.pt")
    run("sd-diff", source, tmp_path / "y.pt", "--ignore-prefix")
    assert not witness.exists()


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_the_output_may_not_be_the_input(link, tmp_path):
    source = output = shutil.copy(WRAPPED, tmp_path / "x.pt")
    if link:
        link(source, output := tmp_path / "y.pt")
    assert "-i" in run("sd-strip-prefix", source, "-f", "-o", output, status=2).err
    assert source.read_bytes() == WRAPPED.read_bytes()


def test_replacing_needs_force_and_keeps_permissions(tmp_path):
    output = tmp_path / "x.pt"
    output.write_text("precious")
    output.chmod(0o640)
    assert "--force" in run("sd-strip-prefix", WRAPPED, "-o", output, status=2).err
    assert output.read_text() == "precious"
    run("sd-strip-prefix", WRAPPED, "-f", "-o", output)
    assert keys(output)[0] == "conv.weight" and stat.S_IMODE(output.stat().st_mode) == 0o640


@pytest.mark.parametrize("source", [WRAPPED, LEGACY], ids=["zip", "legacy"])
@pytest.mark.parametrize("where", [["-i"], ["-o", "new.pt"]])
def test_a_failed_write_leaves_no_trace(source, where, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    path = shutil.copy(source, tmp_path / "x.pt")
    result = run(
        "sd-strip-prefix", path, *where, status=2, cwd=tmp_path, preexec_fn=limit_file_size
    )
    assert "cannot write" in result.err
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == source.read_bytes()


def test_in_place_replaces_a_link_and_spares_its_target(tmp_path):
    blob = shutil.copy(WRAPPED, tmp_path / "blob")
    (tmp_path / "x.pt").symlink_to(blob)
    assert "symbolic link" in run("sd-strip-prefix", tmp_path / "x.pt", "-i").err
    assert keys(tmp_path / "x.pt")[0] == "conv.weight" and blob.read_bytes() == WRAPPED.read_bytes()
