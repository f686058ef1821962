"""A save beside a trainer, a second writer, a file server's locks and a scheduler's signals."""

import os
import resource
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import torch
from other_programs import contents, preloaded, restore, resumed, stopped
from safetensors.torch import load_file
from support import PLAIN_POSIX, command, load_trusted, run, save, save_legacy, unsanitized

STRIP = "sd-strip-prefix"
INDEX = "model.safetensors.index.json"
linux_only = pytest.mark.skipif(PLAIN_POSIX, reason="plain POSIX has no such call")


def epoch(number, count=2):
    return {f"module.{i}.weight": torch.full((8,), float(number)) for i in range(count)}


def shard(state, folder):
    source = save(state, folder.with_suffix(".pt"))
    run("sd-convert", source, "--format=safetensors", "--max-shard-size=1", "-o", f"{folder}/")
    return folder


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run").mkdir()
    return tmp_path / "run"


def calls_of(arguments, folder):
    before, log = contents(folder), folder.parent / "log"
    run(*arguments, "-j1", cwd=folder, env=preloaded("faults", log=log))
    restore(folder, before)
    return [line.split()[0] for line in log.read_text().splitlines()]


def renamed_onto(path, data):
    (path.parent / "new").write_bytes(data)
    os.replace(path.parent / "new", path)


def copied_with_its_time(path, data):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("trainer", [renamed_onto, Path.write_bytes, copied_with_its_time])
@pytest.mark.parametrize("write", [save, save_legacy], ids=["patched", "replaced"])
def test_a_trainers_new_save_survives(write, trainer, folder):
    path, arguments = folder / "last.pt", [STRIP, "last.pt", "-i"]
    new = write(epoch(2), path).read_bytes()
    old = write(epoch(1), path).read_bytes()
    calls = calls_of(arguments, folder)
    # A replacement ends by flushing the folder, and a patch's writes are the next test's.
    steps = [n for n, call in enumerate(calls, 1) if call == "flush"]
    for step in steps if write is save else steps[:-1]:
        path.write_bytes(old)
        tool = stopped(arguments, folder, step)
        trainer(path, new)
        status, errors = resumed(tool)
        assert status == 2 and "changed while" in errors
        assert contents(folder) == {"last.pt": new}


@linux_only
def test_a_trainer_waits_between_a_patchs_check_and_its_write(folder):
    path = folder / "last.pt"
    newer = save(epoch(2), folder.parent / "last.pt")
    save(epoch(1), path)
    tool = stopped([STRIP, path, "-i"], folder, 1)
    trainer = subprocess.Popen(["cp", newer, path])
    while trainer.poll() is None and "BREAKING" not in Path("/proc/locks").read_text():
        time.sleep(0.002)
    waited = trainer.poll() is None
    resumed(tool)
    assert trainer.wait() == 0 and waited
    assert path.read_bytes() == newer.read_bytes()


@linux_only
def test_a_file_that_arrives_after_the_last_check_is_put_back(folder):
    path = save_legacy(epoch(1), folder / "last.pt")
    arrival = save_legacy(epoch(2), folder / "arrival")
    new = arrival.read_bytes()
    result = run(STRIP, path, "-i", env=preloaded("faults", arrival=arrival), status=2)
    assert "changed while" in result.err and contents(folder) == {"last.pt": new}


def test_a_backup_link_or_new_permissions_are_no_change(folder):
    path = save_legacy(epoch(1), folder / "last.pt")
    tool = stopped([STRIP, path, "-i"], folder, 1)
    os.link(path, folder / "backup.pt")
    path.chmod(0o600)
    assert resumed(tool)[0] == 0 and list(load_trusted(path)) == ["0.weight", "1.weight"]


@pytest.mark.parametrize("victim", [INDEX, "model-00002-of-00002.safetensors"])
def test_a_trainers_new_shard_or_index_survives(victim, tmp_path):
    folder = shard(epoch(1), tmp_path / "run")
    old, arguments = contents(folder), [STRIP, ".", "-i"]
    new = contents(shard(epoch(2), tmp_path / "next"))[victim]
    whole = []
    for step in range(1, len(calls_of(arguments, folder)) + 1):
        restore(folder, old)
        tool = stopped(arguments, folder, step)
        renamed_onto(folder / victim, new)
        status, errors = resumed(tool)
        assert (folder / victim).read_bytes() == new
        assert status == 0 or "changed while" in errors
        whole.append(status == 2 and contents(folder) == old | {victim: new})
    # The six flushes after the first new index come too late to leave all as it was.
    assert all(whole[:-6]) and len(whole) > 10


@pytest.mark.parametrize(("exists", "locks"), [(True, {}), (False, {}), (True, {"no_locks": 1})])
def test_two_writers_of_one_set_do_not_mix(exists, locks, tmp_path):
    sets = [contents(shard(epoch(n), tmp_path / str(n))) for n in range(3)]
    folder, old = tmp_path / "0", sets[0] if exists else {}
    first, second = (["sd-convert", f"../{n}", "-fo", "./"] for n in (1, 2))
    restore(folder, old)
    refusals = 0
    for step in range(1, len(calls_of(first, folder)) + 1):
        restore(folder, old)
        tool = stopped(first, folder, step, **locks)
        other = run(*second, cwd=folder, env=preloaded("faults", **locks), status=None)
        assert resumed(tool)[0] == 0 and contents(folder) == sets[1]
        assert other.status == 0 or "locked by another program" in other.err
        refusals += other.status != 0
    assert refusals > 0


def test_a_killed_writers_lock_stops_nobody(tmp_path):
    folder = shard(epoch(1), tmp_path / "run")
    run(STRIP, folder, "-i", env=preloaded("faults", kind="kill", step=3), status=-signal.SIGKILL)
    (lock,) = folder.glob(".*.lock")
    unsure = run(STRIP, folder, "-i", env=preloaded("faults", no_locks=1), status=2)
    assert lock.name in unsure.err
    run(STRIP, folder, "-i")
    assert not lock.exists()


def test_in_place_where_a_lock_refuses_other_descriptors(folder, tmp_path):
    smb, state = preloaded("faults", smb=1), {"module.w": torch.arange(50_000.0)}
    for write in save, save_legacy:
        path = write(state, folder / "m.pt")
        run(STRIP, path, "-i", env=smb)
        run("sd-convert", path, "--dtype=bfloat16", "-i", env=smb)
        assert torch.equal(load_trusted(path)["w"], state["module.w"].bfloat16())
    shards = shard(epoch(1), tmp_path / "set")
    run("sd-convert", shards, "--max-shard-size=1MB", "-i", env=smb)
    assert set(contents(shards)) == {INDEX, "model-00001-of-00001.safetensors"}


@unsanitized
def test_the_shim_refuses_other_descriptors(folder):
    script = (
        "import fcntl, os, sys; held = open(sys.argv[1]); fcntl.flock(held, fcntl.LOCK_EX)\n"
        "os.pread(held.fileno(), 1, 0); print('own'); os.pread(os.open(sys.argv[1], 0), 1, 0)"
    )
    line = [sys.executable, "-Ic", script, save({}, folder / "m.pt")]
    done = subprocess.run(line, env=preloaded("faults", smb=1), capture_output=True, text=True)
    assert done.stdout == "own\n" and "PermissionError" in done.stderr


@pytest.mark.parametrize("closed", [">&- 2>&-", "<&- >&- 2>&-", "2>&-"])
def test_messages_to_closed_streams_reach_no_file(closed, folder):
    path = save({"w": torch.ones(3)}, folder / "m.pt")
    with zipfile.ZipFile(path, "a") as archive:  # an unused record draws a warning
        archive.writestr(archive.namelist()[0].split("/")[0] + "/data/999", "x")
    tool = command("sd-convert", path, "--dtype=float16", "-i")
    subprocess.run(["sh", "-c", f'exec "$@" {closed}', "sh", *tool], capture_output=True)
    assert torch.equal(torch.load(path)["w"], torch.ones(3).half())


def test_no_catchable_signal_leaves_a_partial_file(folder):
    save(epoch(1), folder / "in.pt")
    before = contents(folder)
    harmless = "KILL STOP CHLD CONT TSTP TTIN TTOU URG WINCH XFSZ"
    spared = {signal.Signals[f"SIG{name}"] for name in harmless.split()}

    def interrupted(number):
        env = preloaded("faults", kind="term", step=1, signal=int(number), no_unnamed=1)
        env["ASAN_OPTIONS"] += ":handle_segv=0:handle_sigbus=0:handle_sigfpe=0"
        start = ["sh", "-c", 'ulimit -c 0; exec env --default-signal "$@"', "sh"]
        tool = [f"LD_PRELOAD={env.pop('LD_PRELOAD')}", *command(STRIP, "in.pt", "-o", "out.pt")]
        return subprocess.run([*start, *tool], cwd=folder, env=env).returncode == -number

    for number in set(signal.Signals) - spared:
        assert interrupted(number) and contents(folder) == before, number
    assert interrupted(signal.SIGKILL)
    assert len(list(folder.glob(".*.tmp"))) == 1


def test_many_open_files_are_no_reason_for_a_refusal(tmp_path):
    folder = shard(epoch(1, count=30), tmp_path / "run")
    few = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))}
    run("sd-diff", folder, folder / INDEX, **few)

    # A parent leaks descriptors, so that even the first file is closed between reads.
    leaky = ["bash", "-c", 'for n in {3..24}; do eval "exec $n</dev/null"; done; exec "$@"', "-"]
    run("sd-convert", folder, "--format=safetensors", "-o", tmp_path / "model.safetensors")
    (tmp_path / "one").mkdir()
    one = (tmp_path / "model.safetensors").rename(tmp_path / "one/model.safetensors")
    for model in folder, one.parent:
        subprocess.run([*leaky, *command(STRIP, model, "-qi")], check=True, **few)
    assert list(load_file(folder / "model-00001-of-00030.safetensors")) == ["0.weight"]
    assert "0.weight" in load_file(one)
