"""-i on a zip checkpoint appends a description, and is safe to interrupt at every step."""

import ctypes
import ctypes.util
import fcntl
import json
import os
import resource
import shutil
import signal
import subprocess
import zipfile
from pathlib import Path

import pytest
import torch
from interrupting import SHAPES, STRIP, assert_loads_as, calls_of, faulty, weights
from support import (
    FIXTURES,
    command,
    keys,
    load_trusted,
    old_python,
    run,
    save,
    save_legacy,
    snapshot,
)


def libzip_accepts(path):
    """Opens the archive with libzip's consistency checks, and reads each record to its CRC."""
    libzip = ctypes.CDLL(ctypes.util.find_library("zip"))
    libzip.zip_open.restype = libzip.zip_fopen_index.restype = ctypes.c_void_p
    check_consistency, read_only = 4, 16
    archive = ctypes.c_void_p(libzip.zip_open(bytes(path), check_consistency | read_only, None))
    if not archive:
        return False
    block, counts = ctypes.create_string_buffer(1 << 20), []
    for index in range(libzip.zip_get_num_entries(archive, 0)):
        file = ctypes.c_void_p(libzip.zip_fopen_index(archive, ctypes.c_uint64(index), 0))
        while (count := libzip.zip_fread(file, block, ctypes.c_uint64(len(block)))) > 0:
            pass
        counts.append(count)
        libzip.zip_fclose(file)
    libzip.zip_discard(archive)
    return set(counts) == {0}


def assert_is_sound_zip(path):
    subprocess.run(["unzip", "-tqq", path], check=True)
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        assert len(set(archive.namelist())) == len(archive.namelist())
    assert libzip_accepts(path)
    run("sd-verify", path)


def test_only_appends(tmp_path):
    path = save({"module.big": torch.rand(1 << 20), **weights("module.")}, tmp_path / "m.pt")
    before, inode = path.read_bytes(), path.stat().st_ino
    calls = calls_of(path)
    assert [call for call, _, _ in calls] == ["write", "flush"] * 3
    assert calls[0] == calls[4] and calls[0][1] % 512 + calls[0][2] <= 512
    run(STRIP, path, "-i")
    assert path.stat().st_ino == inode
    assert path.read_bytes().startswith(before)
    assert path.stat().st_size - len(before) < 2048
    assert_is_sound_zip(path)
    assert b"module." in path.read_bytes()
    run(STRIP, path, "-o", tmp_path / "compact.pt")
    assert b"module." not in (tmp_path / "compact.pt").read_bytes()


def bytes_read_by_children():
    return int(Path("/proc/self/io").read_text().split()[1])


def test_reads_no_tensor_data(tmp_path):
    path = save({"module.big": torch.zeros(16 << 20)}, tmp_path / "m.pt")
    before = bytes_read_by_children()
    run(STRIP, path, "-i")
    in_place = bytes_read_by_children()
    run("sd-load", path, "--map-location", "cpu")
    assert in_place - before < 4 << 20 and bytes_read_by_children() - in_place > 64 << 20


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("kind", ["kill", "tear", "term", "fail", "full"])
def test_interrupted_at_every_step(tmp_path, kind, shape):
    old, new = weights("module.", **shape), weights(**shape)
    path = save(old, tmp_path / "m.pt")
    original = path.read_bytes()
    steps = len(calls_of(path))
    run(STRIP, path, "-i")
    finished = path.read_bytes()
    assert_is_sound_zip(path)
    outcomes = []
    for step in range(1, steps + 1):
        path.write_bytes(original)
        result = run(STRIP, path, "-i", env=faulty(kind, step), status=None)
        if kind in ("fail", "full"):
            assert result.status == 2 and "No space left" in result.err
        elif kind != "term":
            assert result.status == -signal.SIGKILL
        outcomes.append(path.read_bytes() == finished)
        if kind in ("fail", "term") and not outcomes[-1]:
            assert path.read_bytes() == original
        assert_loads_as(path, new if outcomes[-1] else old)
        run(STRIP, path, "-i")
        assert path.read_bytes() == finished
        assert os.listdir(tmp_path) == ["m.pt"]
    assert outcomes == sorted(outcomes) and not outcomes[0]
    assert outcomes[-1] == (kind != "fail")


@pytest.mark.parametrize("kind", ["kill", "fail"])
def test_the_second_attempt_can_be_interrupted_too(tmp_path, kind):
    path = save(weights("module."), tmp_path / "m.pt")
    run(STRIP, path, "-i", env=faulty("kill", 4), status=-signal.SIGKILL)
    interrupted = path.read_bytes()
    calls = calls_of(path)
    assert calls[0][0] == "truncate"
    for step in range(1, len(calls)):
        path.write_bytes(interrupted)
        assert run(STRIP, path, "-i", env=faulty(kind, step), status=None).status != 0
        assert_loads_as(path, weights("module."))
        run(STRIP, path, "-i")
        assert_loads_as(path, weights())
        assert_is_sound_zip(path)


def test_pytorch_1_10_loads_every_state(tmp_path):
    python = old_python("1.10")
    states = {}
    for name, shape in SHAPES.items():
        original = save(weights("module.", **shape), tmp_path / "m.pt")
        steps = len(calls_of(original))
        for step in range(1, steps + 1):
            path = shutil.copy(original, tmp_path / f"{name}{step}.pt")
            run(STRIP, path, "-i", env=faulty("tear", step), status=-signal.SIGKILL)
            wanted = weights("" if step >= steps - 1 else "module.", **shape)
            states[str(path)] = [[key, tensor.tolist()] for key, tensor in wanted.items()]
    script = (
        "import json, sys, torch\n"
        "print(json.dumps({p: [[k, t.tolist()] for k, t in torch.load(p).items()]"
        " for p in sys.argv[1:]}))"
    )
    assert json.loads(subprocess.check_output([python, "-c", script, *states])) == states


@pytest.mark.parametrize("missing", [1, 97, 98, 600])
def test_a_limit_on_file_size_leaves_the_file_as_it_was(tmp_path, missing):
    path = save(weights("module."), tmp_path / "m.pt")
    original = path.read_bytes()
    _, offset, size = calls_of(path)[0]
    limit = (offset + size - missing,) * 2
    result = run(
        STRIP,
        path,
        "-i",
        status=2,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    assert "too large" in result.err
    assert path.read_bytes() == original


def test_repeated_edits(tmp_path):
    path = save(weights(), tmp_path / "m.pt", "cuda:1")
    inode = path.stat().st_ino
    run("sd-load", path, "-i", "--map-location", "cpu")
    for _ in range(3):
        for tool, prefix in ("sd-add-prefix", "module."), (STRIP, ""):
            size = path.stat().st_size
            run(tool, path, "-i")
            assert 0 < path.stat().st_size - size <= 2048
            assert_loads_as(path, weights(prefix))
            assert_is_sound_zip(path)
    assert path.stat().st_ino == inode


ZIP_FIXTURES = [
    "container/alignment4096.pt",
    "container/saved_to_bytesio.pt",
    "constructed/big_endian.pt",
    "tensors/scalars_and_empty.pt",
    "tensors/views.pt",
    "training/weights_only_safe.pt",
    "zip_v1_10/dataparallel_cuda0.pth",
]


@pytest.mark.parametrize("name", ZIP_FIXTURES)
def test_a_patch_loads_like_a_rewrite(tmp_path, name):
    path = shutil.copy(FIXTURES / name, tmp_path / "m.pt")
    run("sd-add-prefix", path, "--prefix", "net", "-o", tmp_path / "rewritten.pt")
    run("sd-add-prefix", path, "--prefix", "net", "-i")
    assert path.read_bytes().startswith((FIXTURES / name).read_bytes())
    assert snapshot(load_trusted(path)) == snapshot(load_trusted(tmp_path / "rewritten.pt"))
    assert_is_sound_zip(path)


def test_other_records_stay_and_promises_about_the_old_bytes_go(tmp_path):
    path = save(weights("module."), tmp_path / "m.pt")
    with zipfile.ZipFile(path, "a") as archive:
        folder = archive.namelist()[0].split("/")[0]
        archive.writestr(f"{folder}/notes.txt", "seed 7")
        names = set(archive.namelist())
    before = path.read_bytes()
    size = calls_of(path)[0][1]
    run(STRIP, path, "-i", env=faulty("kill", 4), status=-signal.SIGKILL)
    run(STRIP, path, "-i")
    assert path.read_bytes().startswith(before) and path.stat().st_size == size + 98
    with zipfile.ZipFile(path) as archive:
        assert archive.read(f"{folder}/notes.txt") == b"seed 7"
        gone = names - set(archive.namelist())
    assert gone == {f"{folder}/.format_version", f"{folder}/.data/serialization_id"}
    assert_loads_as(path, weights())


def test_records_that_are_said_to_be_left_out_are_gone(tmp_path):
    path = save(weights(), tmp_path / "m.pt")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(archive.namelist()[0].split("/")[0] + "/notes.txt", "a secret")
    assert "left out: notes.txt" in run("sd-convert", path, "--weights-only", "-i").err
    assert b"a secret" not in path.read_bytes()
    assert_loads_as(path, weights())


@pytest.mark.parametrize("comment", [b"seed 7", b"x" * 65535], ids=["short", "longest"])
def test_the_archives_comment_stays_or_is_told_of(tmp_path, comment):
    count = 50  # PyTorch cannot find the end of a tiny archive with a long comment
    path = save(weights("module.", count), tmp_path / "m.pt")
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = comment
    assert "comment" in run(STRIP, path, "-o", tmp_path / "old.pt", "--format", "legacy").err
    assert run(STRIP, path, "-o", tmp_path / "out.pt").err == run(STRIP, path, "-i").err == ""
    for result in path, tmp_path / "out.pt":
        with zipfile.ZipFile(result) as archive:
            assert archive.comment == comment
        assert_loads_as(result, weights(count=count))
        assert_is_sound_zip(result)


def move_past_4_gib(path):
    """Puts a hole before the directory, so that all that follows needs zip64."""
    with zipfile.ZipFile(path, "a") as archive:
        archive.start_dir += 1 << 32
        archive.comment = b""


def test_zip64(tmp_path):
    path = save(weights("module."), tmp_path / "m.pt")
    move_past_4_gib(path)
    for step in 2, 6, 7:
        run(STRIP, path, "-i", env=faulty("kill", step), status=-signal.SIGKILL)
        assert_loads_as(path, weights("module."))
    for tool, prefix in (STRIP, ""), ("sd-add-prefix", "module."):
        run(tool, path, "-i")
        with zipfile.ZipFile(path) as archive:
            assert archive.infolist()[0].header_offset > 1 << 32
        assert_loads_as(path, weights(prefix))
        assert_is_sound_zip(path)


@pytest.mark.parametrize("write", [save, save_legacy])
def test_a_second_editor_is_locked_out(tmp_path, write):
    path = write(weights("module."), tmp_path / "m.pt")
    original = path.read_bytes()
    calls = calls_of(path)
    # The last step of a replacement flushes the folder, when the new file is free to be edited.
    for step in range(1, len(calls) + (write is save)):
        path.write_bytes(original)
        first = subprocess.Popen(command(STRIP, path, "-i", "-q"), env=faulty("stop", step))
        try:
            assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
            second = run("sd-add-prefix", path, "-i", "--prefix", "other", status=2)
            assert "locked by another program" in second.err
        finally:
            first.send_signal(signal.SIGCONT)
        assert first.wait() == 0
        assert list(load_trusted(path)) == list(weights())


def test_a_script_can_hold_the_lock(tmp_path):
    path = save(weights("module."), tmp_path / "m.pt")
    with open(path, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        assert "locked" in run(STRIP, path, "-i", status=2).err
        assert keys(path) == list(weights("module."))


def assert_is_replaced(path, *args, **options):
    with open(path, "rb") as old:
        before = old.read()
        run(*args, path, "-i", **options)
        assert os.pread(old.fileno(), 2 * len(before), 0) == before
    assert path.read_bytes() != before


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_is_replaced(tmp_path, link):
    blob = save(weights("module."), tmp_path / "blob")
    link(blob, tmp_path / "m.pt")
    assert_is_replaced(tmp_path / "m.pt", STRIP)
    assert_loads_as(tmp_path / "m.pt", weights())
    assert_loads_as(blob, weights("module."))


def test_without_locks_the_file_is_replaced(tmp_path):
    path = save(weights("module."), tmp_path / "m.pt")
    assert_is_replaced(path, STRIP, env=faulty(FAULT_NO_LOCKS="1"))
    assert_loads_as(path, weights())


def test_dropping_a_tensor_replaces_the_file(tmp_path):
    path = save({"a": torch.ones(4096), "module.a": torch.ones(4096)}, tmp_path / "m.pt")
    assert_is_replaced(path, STRIP, "--force")
    assert path.stat().st_size < 2 * 4 * 4096
    assert_loads_as(path, {"a": torch.ones(4096)})


@pytest.mark.parametrize("name", ["container/no_crc.pt", "constructed/rezipped_deflate.pt"])
def test_a_container_that_needs_mending_is_replaced(tmp_path, name):
    path = shutil.copy(FIXTURES / name, tmp_path / "m.pt")
    assert_is_replaced(path, "sd-add-prefix", "--prefix", "net")
    assert_is_sound_zip(path)


def test_a_record_outside_the_folder_is_mended(tmp_path):
    path = save(weights("module."), tmp_path / "m.pt")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/._m", "x")
    assert_is_replaced(path, STRIP)
    assert_loads_as(path, weights())


@pytest.mark.parametrize("kind", ["kill", "full"])
def test_a_replacement_interrupted_at_every_step(tmp_path, kind):
    path = save_legacy({"module.big": torch.rand(1 << 16)}, tmp_path / "m.pt")
    original = path.read_bytes()
    for step in range(1, len(calls_of(path))):
        assert run(STRIP, path, "-i", env=faulty(kind, step), status=None).status != 0
        assert path.read_bytes() == original
    run(STRIP, path, "-i")
    assert keys(path) == ["big"]


def test_a_dry_run_writes_nothing(tmp_path):
    path = save(weights("module."), tmp_path / "m.pt")
    before = path.read_bytes(), path.stat().st_mtime_ns
    run(STRIP, path, "-i", "-n")
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
