"""Each path that uses threads gives with four what it gives with one. `.ci/run threads` runs this
under ThreadSanitizer, which turns a race into another exit status."""

import json
import os
import shutil
import subprocess
import zipfile

import pytest
import torch
from support import BUILD, FIXTURES, PLAIN_POSIX, command, run, save, save_legacy, unsanitized


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("threads")
    torch.manual_seed(0)
    model = {f"module.{n}.weight": torch.randn(300, 300) for n in range(8)}
    model["module.large"] = torch.ones(5_000_000)
    model["module.turned"] = torch.randn(700, 900).T
    model["module.sparse"] = torch.eye(500).to_sparse()
    save(model, folder / "a.pt")
    with zipfile.ZipFile(folder / "a.pt") as source:
        with zipfile.ZipFile(folder / "packed.pt", "w", zipfile.ZIP_DEFLATED, False, 1) as packed:
            for name in source.namelist():
                packed.writestr(name, source.read(name))
    del model["module.sparse"]
    model["module.large"][::500_000] = float("nan")
    model["module.3.weight"] += 1
    save_legacy(model, folder / "b.pt")
    save(list(torch.randn(700, 700).unbind(1)), folder / "columns.pt")
    damaged = bytearray((folder / "a.pt").read_bytes())
    damaged[100_000] ^= 1
    damaged[10_000_000] ^= 1
    (folder / "damaged.pt").write_bytes(damaged)
    steps = [
        {"op": "transpose", "from": "module.{n}.weight"},
        {"op": "stack", "from": "module.{n}.weight", "to": "all"},
        {"op": "split", "from": "module.large", "to": ["first", "second"]},
    ]
    (folder / "recipe.json").write_text(json.dumps({"steps": steps}))
    shutil.copytree(FIXTURES / "distributed/dcp_2ranks", folder / "dcp")
    return folder


@pytest.mark.parametrize(
    "line, status",
    [
        ("sd-load a.pt --hash", 0),
        ("sd-load packed.pt --hash", 0),
        ("sd-load dcp --hash", 0),
        ("sd-load a.pt --map-location cpu", 0),
        ("sd-load b.pt --stats --json", 0),
        ("sd-load columns.pt --hash", 0),
        ("sd-diff a.pt packed.pt", 0),
        ("sd-diff a.pt b.pt", 1),
        ("sd-diff a.pt b.pt packed.pt", 1),
        ("sd-verify b.pt --finite", 1),
        ("sd-verify packed.pt", 0),
        ("sd-verify damaged.pt", 1),
        ("sd-repair damaged.pt -o out/a.pt", 1),
        ("sd-strip-prefix b.pt -o out/a.pt", 0),
        ("sd-strip-prefix packed.pt -o out/a.pt", 0),
        ("sd-convert b.pt --dtype float16 -o out/a.safetensors", 0),
        ("sd-convert b.pt --max-shard-size 2MB -o out/", 0),
        ("sd-convert a.pt --recipe recipe.json -o out/a.pt", 0),
        ("sd-average b.pt b.pt -o out/a.pt", 0),
        ("sd-convert damaged.pt --format legacy -o out/a.pt", 2),
    ],
)
def test_threads_change_nothing(line, status, folder):
    out = folder / "out"
    outcomes = []
    for threads in "-j1", "-j4":
        out.mkdir(exist_ok=True)
        result = run(*line.split(), threads, cwd=folder, status=status)
        outcomes.append((result.out, {path.name: path.read_bytes() for path in out.iterdir()}))
        shutil.rmtree(out)
    assert outcomes[0] == outcomes[1]


QUOTAS = {
    "version 2": ("0::/job/task", {"job/task/cpu.max": "100000 100000"}, 1),
    "on a parent": (
        "0::/job/task",
        {"job/cpu.max": "50000 100000", "job/task/cpu.max": "max 1"},
        1,
    ),
    "rounded up": ("0::/", {"cpu.max": "100001 100000"}, 2),
    "version 1": (
        "5:cpuset:/other\n4:cpuacct,cpu:/docker/unseen\n0::/",
        {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"},
        1,
    ),
    "none": ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 2),
}


@unsanitized
@pytest.mark.skipif(PLAIN_POSIX, reason="only Linux's path reads the quota")
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("name", QUOTAS)
def test_a_quota_limits_the_threads(name, folder, tmp_path):
    """In a mount namespace of its own, where plain files stand for the kernel's."""
    membership, files, cpus = QUOTAS[name]
    for path, text in {**files, "../proc/self/cgroup": membership}.items():
        file = (tmp_path / "cgroup" / path).resolve()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text + "\n")
    script = 'mount --bind cgroup /sys/fs/cgroup; mount --bind proc /proc; exec "$@"'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh"]
    if subprocess.run([*private, "true"], cwd=tmp_path, capture_output=True).returncode != 0:
        pytest.skip("this system does not let a test mount a file system")
    trace = ["strace", "-f", "-o", "trace", "-e", "trace=clone,clone3,execve"]
    # Without /proc, the loader cannot find a library by the program's place.
    tool = ["env", f"LD_LIBRARY_PATH={BUILD}/lib", *command("sd-load", folder / "b.pt", "--hash")]
    subprocess.run([*trace, *private, *tool], cwd=tmp_path, check=True, capture_output=True)
    assert ("CLONE_THREAD" in (tmp_path / "trace").read_text()) == (cpus > 1)
