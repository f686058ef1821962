"""Checkpoints in gzip, in archives and on pipes."""

import gzip
import io
import os
import random
import socket
import tarfile
import threading
import zipfile

import pytest
import torch
from support import FIXTURES, described, hashed, peak_memory, run, save, unsanitized

WRAPPED = FIXTURES / "prefix/dataparallel.pt"
DATA = WRAPPED.read_bytes()
INSIDES = [
    WRAPPED,
    FIXTURES / "legacy/v1_1_training.pth",
    FIXTURES / "safetensors/dataparallel.safetensors",
    FIXTURES / "constructed/ancient_tar.pth",
    FIXTURES / "constructed/rezipped_deflate.pt",
    FIXTURES / "not_checkpoints/torchscript.pt",
]
FORK = b"\0\5\x16\7 a resource fork"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(files, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def download(data):
    return {"m/config.json": b'{"metadata": 1}', "m/" + "long" * 40: data, "__MACOSX/m/._m": FORK}


def unpacked(folder):
    """The records of WRAPPED, as they lie in folder after unzipping."""
    with zipfile.ZipFile(WRAPPED) as archive:
        return {folder + n.split("/", 1)[1]: archive.read(n) for n in sorted(archive.namelist())}


def written(data, tmp_path):
    (tmp_path / "input").write_bytes(data)
    return tmp_path / "input"


WRAPPERS = {
    "gzip": gzip.compress,
    "gzip in members": lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]) + bytes(9),
    "zip": lambda data: zipped(download(data)),
    "zip stored": lambda data: zipped(download(data), zipfile.ZIP_STORED),
    "tar": lambda data: tarred(download(data)),
    "gzip of tar": lambda data: tarred(download(data), "w:gz"),
}


@pytest.mark.parametrize("inside", INSIDES, ids=lambda path: path.name)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrapped_checkpoint_is_read_but_not_changed_in_place(wrapper, inside, tmp_path):
    data = WRAPPERS[wrapper](inside.read_bytes())
    path = written(data, tmp_path)
    assert run("sd-load", path, "--json").json["wrapping"] == wrapper.split()[0]
    assert hashed(path) == hashed(inside)
    assert "in place" in run("sd-load", path, "--map-location", "mps", "-i", "-f", status=2).err
    assert path.read_bytes() == data


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_large_wrapped_checkpoint_is_written_unpacked(wrapper, tmp_path):
    state = {"w": torch.rand(700, 500).t()}
    data = save(state, tmp_path / "plain.pt").read_bytes()
    path = written(WRAPPERS[wrapper](data), tmp_path)
    run("sd-load", path, "--map-location", "cpu", "-o", tmp_path / "out.pt")
    assert described(torch.load(tmp_path / "out.pt")) == described(state)


@pytest.mark.parametrize("folder", ["", "model/", "Downloads/run 3/model/"])
def test_rezipped_by_a_desktop_archiver(folder, tmp_path):
    litter = {"__MACOSX/": b"", f"__MACOSX/{folder}._data.pkl": FORK, f"{folder}.DS_Store": b"x"}
    path = written(zipped({**litter, f"{folder}data/": b"", **unpacked(folder)}), tmp_path)
    assert run("sd-strip-prefix", path, "-i").err == ""
    assert described(torch.load(path)) == described(torch.load(FIXTURES / "prefix/plain.pt"))


def test_files_beside_a_rezipped_checkpoint_are_not_lost_in_place(tmp_path):
    path = written(zipped({**unpacked("model/"), "notes.txt": b"the only copy"}), tmp_path)
    run("sd-diff", path, WRAPPED)
    run("sd-strip-prefix", path, "-i", status=2)
    assert zipfile.ZipFile(path).read("notes.txt") == b"the only copy"


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (gzip.compress(DATA)[:-1], "cut off"),
        (flipped(gzip.compress(DATA), -6), "incorrect data check"),
        (gzip.compress(b"GGUF" + bytes(99)), "a GGUF model"),
        (gzip.compress(b""), "empty"),
        (zipped({"a.pt": DATA, "b.pt": DATA}), "a.pt, b.pt"),
        (zipped({**unpacked("a/"), **unpacked("b/")}), "several checkpoints"),
        (flipped(zipped({"a": INSIDES[1].read_bytes()}, zipfile.ZIP_STORED), -99), "checksum"),
        (tarred({"notes.txt": b"text"}), "without a checkpoint"),
        (tarred({"a.pt": DATA})[:2000], "cut off"),
        (flipped(tarred({"a.pt": DATA}), 3), "tar header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_wrapping(data, words, tmp_path):
    assert words in run("sd-load", written(data, tmp_path), status=2).err


def test_layers_are_limited(tmp_path):
    data = DATA
    for _ in range(4):
        data = gzip.compress(data)
    run("sd-diff", written(data, tmp_path), WRAPPED)
    assert "within each" in run("sd-load", written(gzip.compress(data), tmp_path), status=2).err


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
@pytest.mark.parametrize("inside", INSIDES, ids=lambda path: path.name)
def test_pipe(inside, name):
    assert hashed(name, input=inside.read_bytes()) == hashed(inside)
    run("sd-diff", inside, name, input=gzip.compress(inside.read_bytes()))


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("sd-load", ["--map-location", "cpu"]),
        ("sd-strip-prefix", []),
        ("sd-convert", ["--dtype", "float16"]),
        ("sd-rename", ["--rule", "fc", "head"]),
        ("sd-add-prefix", ["--again"]),
    ],
)
def test_tools_write_the_same_from_a_pipe(tool, args, tmp_path):
    run(tool, WRAPPED, *args, "-o", tmp_path / "a.pt")
    run(tool, "-", *args, "-o", tmp_path / "b.pt", input=DATA)
    assert (tmp_path / "a.pt").read_bytes() == (tmp_path / "b.pt").read_bytes()


def test_named_pipe_process_substitution_and_socket(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    threading.Timer(0.1, (tmp_path / "fifo").write_bytes, [DATA]).start()
    reader, writer = os.pipe()
    os.write(writer, DATA)
    os.close(writer)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(DATA)
        ours.shutdown(socket.SHUT_WR)
        inputs = tmp_path / "fifo", f"/dev/fd/{reader}", "-"
        run("sd-diff", *inputs, pass_fds=[reader], stdin=theirs)
    os.close(reader)


def test_redirected_file_is_not_changed_in_place(tmp_path):
    path = written(DATA, tmp_path)
    with path.open("rb") as file:
        for name in "-", f"/dev/fd/{file.fileno()}":
            options = {"stdin": file, "pass_fds": [file.fileno()], "cwd": tmp_path}
            assert "pipe" in run("sd-strip-prefix", name, "-i", status=2, **options).err
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == DATA


def test_looking_for_a_selection_does_not_use_up_a_pipe(tmp_path):
    training = save({"model": torch.load(WRAPPED), "step": 1}, tmp_path / "training.pt")
    run("sd-diff", WRAPPED, "-", training, "--select", "model", input=training.read_bytes())


def test_a_pipe_does_not_hide_an_archive_from_sd_verify():
    assert run("sd-verify", "-", "--json", input=DATA).json["torch_load"]["opens"]
    verdict = run("sd-verify", "-", "--json", input=gzip.compress(DATA)).json["torch_load"]
    assert not verdict["opens"] and "gzip" in verdict["container_obstacles"][0]


def test_pipe_troubles(tmp_path):
    assert "only one input" in run("sd-diff", "-", "-", input=DATA, status=2).err
    assert "empty" in run("sd-load", "-", input=b"", status=2).err
    assert "cut off" in run("sd-load", "-", input=DATA[:2000], status=2).err
    nowhere = {**os.environ, "TMPDIR": str(tmp_path / "missing")}
    assert "TMPDIR" in run("sd-load", "-", input=DATA, env=nowhere, status=2).err
    run("sd-load", "-", input=DATA, env={**os.environ, "TMPDIR": str(tmp_path)})
    assert not list(tmp_path.iterdir())


@unsanitized
def test_gzip_is_not_unpacked_into_memory(tmp_path):
    with gzip.open(tmp_path / "a.pt.gz", "wb", compresslevel=1) as file:
        torch.save({"w": torch.zeros(100 << 20, dtype=torch.uint8)}, file)
    assert peak_memory("sd-load", tmp_path / "a.pt.gz", "--hash") < 32 << 20


@pytest.mark.parametrize(
    "name",
    [
        "constructed/ancient_tar.pth",
        "constructed/xla_tensors.pt",
        "distributed/dcp_2ranks/.metadata",
        "not_checkpoints/torchscript.pt",
    ],
)
def test_mangled_files_give_errors_and_never_crashes(name, tmp_path):
    for file in (FIXTURES / name).parent.glob("*.distcp"):
        (tmp_path / file.name).symlink_to(file)
    original, dice = (FIXTURES / name).read_bytes(), random.Random(0)
    places = [at for at, byte in enumerate(original) if byte]
    for _ in range(60):
        data = bytearray(original)
        data[dice.choice(places)] = dice.randrange(256)
        assert run("sd-load", written(data, tmp_path), "--hash", status=None).status in (0, 1, 2)
