"""-i, with the file system shut down under it at each step. That loses whatever the kernel had not
written, as a loss of power does. The file systems are images of the test's own, which takes root.
"""

import fcntl
import os
import shutil
import signal
import struct
import subprocess
import time

import pytest
from interrupting import SHAPES, STRIP, assert_loads_as, calls_of, faulty, weights
from support import command, run, save, save_legacy

SHUT_DOWN = 0x8004587D  # the same ioctl for ext4 and XFS
JOURNAL = {"journal written": 1, "journal lost": 2}


class Disk:
    def __init__(self, image, folder, journal):
        self.image, self.folder, self.journal = image, folder, journal

    def mount(self):
        line = ["mount", "-o", "loop", self.image, self.folder]
        return subprocess.run(line, capture_output=True).returncode == 0

    def unmount(self):
        subprocess.run(["umount", self.folder], check=True)
        # Another test's mount namespace may hold a copy of the mount for a moment.
        deadline = time.monotonic() + 300
        while subprocess.check_output(["losetup", "--associated", self.image]):
            assert time.monotonic() < deadline, "the image is still in use"
            time.sleep(0.05)

    def put(self, name, content):
        with open(self.folder / name, "wb") as file:
            file.write(content)
        subprocess.run(["sync", "--file-system", self.folder], check=True)
        return self.folder / name

    def lose_power(self):
        fd = os.open(self.folder, os.O_RDONLY)
        fcntl.ioctl(fd, SHUT_DOWN, struct.pack("I", self.journal))
        os.close(fd)

    def restart(self):
        self.unmount()
        assert self.mount()


@pytest.fixture(
    params=[(kind, name) for kind in ("ext4", "xfs") for name in JOURNAL], ids=", ".join
)
def disk(request, tmp_path):
    kind, journal = request.param
    if os.geteuid() != 0 or not shutil.which(f"mkfs.{kind}"):
        pytest.skip(f"mounting an image needs root and mkfs.{kind}")
    made = Disk(tmp_path / "image", tmp_path / "disk", JOURNAL[journal])
    made.folder.mkdir()
    with open(made.image, "wb") as image:
        image.truncate(600 << 20)
    subprocess.run([f"mkfs.{kind}", "-q", made.image], check=True)
    if not made.mount():
        pytest.skip("this system does not let a test mount an image")
    yield made
    made.unmount()
    made.image.unlink()


def strip_until_power_is_lost(disk, path, step):
    env = faulty("stop", step, FAULT_FLUSHES="1")
    tool = subprocess.Popen(command(STRIP, path, "-qi"), env=env)
    try:
        assert os.WIFSTOPPED(os.waitpid(tool.pid, os.WUNTRACED)[1])
        disk.lose_power()
    finally:
        tool.send_signal(signal.SIGKILL)
        tool.wait()
    disk.restart()


def test_what_was_not_flushed_is_really_lost(disk):
    path = disk.put("plain", b"old")
    with open(path, "r+b") as file:
        file.write(b"new")
    disk.lose_power()
    disk.restart()
    assert path.read_bytes() == b"old"


def test_a_patch_is_wholly_old_or_wholly_new(disk, tmp_path):
    old, new = weights("module.", **SHAPES["long"]), weights(**SHAPES["long"])
    origin = save(old, tmp_path / "m.pt")
    for step in range(1, len(calls_of(origin)) + 1):
        path = disk.put("m.pt", origin.read_bytes())
        strip_until_power_is_lost(disk, path, step)
        survivor = path.read_bytes()
        run(STRIP, path, "-i")
        disk.lose_power()
        disk.restart()
        assert_loads_as(path, new)
        (tmp_path / "survivor.pt").write_bytes(survivor)
        assert_loads_as(tmp_path / "survivor.pt", new if survivor == path.read_bytes() else old)


def test_a_replacement_is_wholly_old_or_wholly_new(disk, tmp_path):
    origin = save_legacy(weights("module."), tmp_path / "m.pt")
    run(STRIP, origin, "-o", tmp_path / "new.pt", "--format", "legacy")
    old, new = origin.read_bytes(), (tmp_path / "new.pt").read_bytes()
    for step in range(1, len(calls_of(origin)) + 1):
        path = disk.put("m.pt", old)
        strip_until_power_is_lost(disk, path, step)
        assert path.read_bytes() in (old, new)
        run(STRIP, path, "-i")
        disk.lose_power()
        disk.restart()
        assert path.read_bytes() == new
