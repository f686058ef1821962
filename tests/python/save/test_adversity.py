"""Memory runs out, writes fail, the tool is killed, another process gets in the way. The answer is
the right one or an error, and a file is wholly old or wholly new."""

import itertools
import os
import random
import subprocess
import time

import pytest
import torch
from other_programs import contents, preloaded, restore, resumed, stopped
from support import FIXTURES, PLAIN_POSIX, command, run, save, save_legacy, unsanitized


def weights(fill, size=50_000):
    """Large enough to be copied by the kernel, and to take several writes."""
    return {f"module.{n}.weight": torch.full((size * n + 1,), fill + n) for n in range(3)}


@pytest.fixture
def folder(tmp_path):
    """Holds an input, and older outputs for a rewrite to replace."""
    folder = tmp_path / "files"
    folder.mkdir()
    save(weights(1.0), folder / "in.pt")
    save_legacy(weights(1.0), folder / "legacy.pt")
    for name in "out.pt", "out.safetensors":
        (folder / name).write_bytes(b"the old output")
    return folder


REWRITES = [
    "sd-strip-prefix in.pt -o new.pt",
    "sd-strip-prefix in.pt -f -o out.pt",
    "sd-strip-prefix legacy.pt -i",
    "sd-add-prefix legacy.pt --again -f -o out.pt",
    "sd-load in.pt --map-location cuda:1 --format legacy -f -o out.pt",
    "sd-rename in.pt --drop *.0.* -f -i",
    "sd-convert in.pt --dtype float16 -f -o out.safetensors",
    "sd-repair in.pt -f -o out.pt",
]
READS = [
    "sd-load in.pt --hash --json",
    "sd-load in.pt --map-location cpu",
    "sd-verify in.pt --finite",
    "sd-diff in.pt legacy.pt --json",
    "sd-diff in.pt legacy.pt in.pt --json",
]


def visible(folder):
    """Without the file that is being written, which on the plain POSIX path has a hidden name."""
    found = contents(folder)
    return {name: found[name] for name in found if not (PLAIN_POSIX and name.endswith(".tmp"))}


def steps_of(line, folder, **settings):
    """Runs the line undisturbed. Gives the number of calls that can fail, and what it leaves."""
    before, log = contents(folder), folder.parent / "log"
    log.unlink(missing_ok=True)
    run(*line.split(), "-j1", cwd=folder, env=preloaded("faults", log=log, **settings))
    after = contents(folder)
    restore(folder, before)
    return len(log.read_text().splitlines()), after


@pytest.mark.parametrize("kind", ["fail", "full", "kill", "tear", "term"])
@pytest.mark.parametrize("line", REWRITES)
def test_each_write(line, kind, folder):
    old = contents(folder)
    steps, new = steps_of(line, folder)
    failures = 0
    for step in range(1, steps + 1):
        env = preloaded("faults", kind=kind, step=step)
        result = run(*line.split(), "-j1", cwd=folder, env=env, status=None)
        if kind in ("fail", "full"):
            assert (result.status, contents(folder)) in ((0, new), (2, old))
            assert result.status == 0 or "No space left" in result.err
        else:
            assert (contents if kind == "term" else visible)(folder) in (old, new)
        failures += result.status != 0
        restore(folder, old)
    assert failures > 0


@pytest.mark.parametrize("line", [*REWRITES, "sd-strip-prefix in.pt -i"])
def test_killed_at_random_moments(line, folder):
    save(weights(1.0, 500_000), folder / "in.pt")
    save_legacy(weights(1.0, 500_000), folder / "legacy.pt")
    old = contents(folder)
    start = time.monotonic()
    run(*line.split(), cwd=folder)
    duration, new = time.monotonic() - start, contents(folder)
    moments = random.Random(line)
    for _ in range(10):
        restore(folder, old)
        tool = subprocess.Popen(command(*line.split(), "-q"), cwd=folder)
        time.sleep(moments.uniform(0, duration))
        tool.kill()
        tool.wait()
        for name, data in visible(folder).items():
            if name.endswith(".tmp"):  # killed between the calls that give a file its name
                assert data in [*new.values(), *old.values()]
            elif data not in (old.get(name), new.get(name)):
                assert line.endswith("in.pt -i")  # a patch, which may leave dead bytes
                run("sd-diff", "--ignore-prefix", name, "legacy.pt", cwd=folder)
        assert old.keys() <= contents(folder).keys()


@pytest.mark.parametrize("line", REWRITES)
def test_a_disk_that_is_really_full(line, folder):
    """On a small file system of its own, which vanishes with the shell."""
    private = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    small = folder.parent / "small"
    small.mkdir()
    mount = 'mount -t tmpfs -o size=2m none "$0"'
    if subprocess.run([*private, mount, small], capture_output=True).returncode != 0:
        pytest.skip("this system does not let a test mount a file system")
    script = f"""{mount}; cd "$0"; cp ../files/* .; head -c 100k /dev/zero >room
        cat /dev/zero >filler 2>/dev/null || rm room
        "$@" || echo "status $?"; rm filler; diff -r . ../files"""
    done = subprocess.run([*private, script, small, *command(*line.split())], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"status 2\n"), done
    assert b"No space left" in done.stderr


@pytest.mark.parametrize("output", ["new.pt", "new.safetensors", "out.pt -f"])
def test_two_writers_at_one_path(output, folder):
    save(weights(7.0), folder / "other.pt")
    lines = [f"sd-strip-prefix {name} -o {output}" for name in ("in.pt", "other.pt")]
    old = contents(folder)
    (steps, first), (_, second) = (steps_of(line, folder) for line in lines)
    for step in range(1, steps + 1):
        tool = stopped(lines[0].split(), folder, step)
        run(*lines[1].split(), cwd=folder)
        status, errors = resumed(tool)
        if "-f" in output:
            assert status == 0 and contents(folder) in (first, second)
        else:
            assert status == 2 and "exists" in errors and contents(folder) == second
        restore(folder, old)


@pytest.mark.parametrize("change", ["truncated", "overwritten"])
@pytest.mark.parametrize("line", READS + REWRITES)
def test_the_input_changes_before_each_read(line, change, folder):
    victim = folder / line.split()[1]
    writer = save if victim.name == "in.pt" else save_legacy
    other = writer(weights(7.0), folder.parent / victim.name).read_bytes()
    old = contents(folder)
    steps, _ = steps_of(line, folder, reads=1)
    noticed = 0
    for step in range(1, steps + 1):
        os.utime(victim, (0, 0))
        tool = stopped(line.split(), folder, step, reads=1)
        victim.write_bytes(other if change == "overwritten" else other[:1000])
        changed = visible(folder)
        status, errors = resumed(tool)
        # Three inputs are read one after another, so each reading may be whole and yet differ.
        # sd-verify looks for members first, and its verdict is then on what it finds afterwards.
        if line.startswith("sd-verify") and status != 2:
            assert status == (change == "truncated")
        elif line.count(".pt") < 3 or status == 2:
            assert status == 2 and victim.name in errors, (step, errors)
            noticed += "changed while" in errors
        assert status >= 0 and contents(folder) == changed
        restore(folder, old)
    assert noticed > 0


@unsanitized
@pytest.mark.parametrize(
    "line",
    [
        "sd-load training/gan_one_prefixed.pt",
        "sd-load constructed/rezipped_deflate.pt --hash --json",
        "sd-load sharded/safetensors --json",
        "sd-load prefix/plain.pt --stats",
        "sd-load prefix/plain.pt --tree",
        "sd-diff distributed/ddp_rank0.pt distributed/ddp_rank1.pt --html OUT/a.html",
        "sd-load prefix/dataparallel.pt --into prefix/plain.pt",
        "sd-diff prefix/dataparallel.pt distributed/ddp_rank1.pt",
        "sd-diff distributed/ddp_rank0.pt distributed/ddp_rank1.pt prefix/plain.pt",
        "sd-strip-prefix whole_model/dataparallel_cuda0.pt --map-location cpu -o OUT/a.pt",
        "sd-add-prefix constructed/ancient_tar.pth --again --format legacy -o OUT/a.pt",
        "sd-rename prefix/dataparallel.pt --like prefix/plain.pt -o OUT/a.pt",
        "sd-rename prefix/plain_sequential.pt --like prefix/plain.pt --by-order -n",
        "sd-rename prefix/dataparallel.pt --like prefix/plain.pt --draft OUT/a.json",
        "sd-average prefix/plain.pt devices/mps.pt -o OUT/a.pt",
        "sd-convert training/weights_only_safe.pt --remove optimizer --fold -o OUT/a.pt",
        "sd-verify training/gan_one_prefixed.pt --finite",
        "sd-repair prefix/plain.pt -o OUT/a.pt",
        "sd-load distributed/dcp_2ranks --hash",
        "sd-load ranks/torch_2_4/fsdp2 --hash",
        "sd-load ranks/torch_2_16/hf_pieces",
        "sd-load ranks/deepspeed_0_20/zero3_bf16 --select module",
        "sd-convert prefix/plain.pt --format dcp -o OUT/",
        "sd-convert prefix/plain.pt --dtype float16 --max-shard-size 300 -o OUT/",
    ],
)
@pytest.mark.exhaustive
def test_each_allocation(line, tmp_path):
    out, reached = tmp_path / "out", tmp_path / "reached"
    out.mkdir()
    arguments = [*line.replace("OUT", str(out)).split(), "-j1"]
    right = run(*arguments, cwd=FIXTURES, status=None)
    assert right.status in (0, 1), right
    written = contents(out)
    for step in itertools.count(1):
        restore(out, {})
        env = preloaded("allocations", step=step, log=reached)
        result = run(*arguments, cwd=FIXTURES, env=env, status=None)
        if result.status == 2:
            assert "memory" in result.err and contents(out) in ({}, written), (step, result)
        else:
            assert (result.status, result.out) == (right.status, right.out), (step, result)
            assert contents(out) == written, step
        if not reached.exists():
            break
        reached.unlink()
    assert step > 20
