"""The GPU kit, on the test double: in a bare chroot, and beside PyTorch."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from portable import SYSROOT, needs_conda
from support import ROOT, call

pytestmark = needs_conda


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return Path(call(ROOT / "run", "gpu-kit", tmp_path_factory.mktemp("dist")).strip())


@pytest.fixture(scope="module")
def in_chroot(archive, tmp_path_factory):
    """Runs the kit where there is only glibc 2.28 and a shell, with no /proc."""
    if os.geteuid() != 0 or not shutil.which("busybox"):
        pytest.skip("a chroot needs root, and a static busybox for its shell")
    top = tmp_path_factory.mktemp("chroot")
    for folder in ("bin", "lib64", "tmp", "dev", "any where"):
        (top / folder).mkdir()
    for name in (
        "ld-linux*",
        "libc.so.6",
        "libm.so.6",
        "libdl.so.2",
        "librt.so.1",
        "libpthread.so.0",
    ):
        shutil.copy(next(SYSROOT.glob(f"lib64/{name}")), top / "lib64")
    shutil.copy(shutil.which("busybox"), top / "bin")
    for applet in set(call("busybox", "--list").split()) - {"busybox"}:
        (top / "bin" / applet).symlink_to("busybox")
    (top / "dev/null").touch()
    call("tar", "-xf", archive, "-C", top / "any where")

    def run_kit(*args, **scene):
        command = [shutil.which("chroot"), top, "/any where/gpu-kit/run", *args]
        done = subprocess.run(command, env={"PATH": "/bin", **scene}, capture_output=True)
        return done.returncode, (top / "gpu-report.txt").read_text()

    run_kit.top = top
    return run_kit


def test_it_is_small(archive):
    assert archive.name == "gpu-kit.tar.gz" and archive.stat().st_size <= 40 << 20


def test_it_passes_on_the_double(in_chroot):
    status, report = in_chroot("--double")
    assert status == 0 and report.count("\npassed ") == 4, report
    assert "Test Double A" in report and "GB/s" in report and "skipped  PyTorch" in report


def test_a_faulty_gpu_fails_it(in_chroot):
    status, report = in_chroot("--double", DOUBLE_NO_CODE="1")
    assert status == 1 and "FAILED   replica check" in report


def test_only_a_machine_without_any_gpu_is_excused(in_chroot):
    status, report = in_chroot()
    assert status == 77 and "no NVIDIA driver" in report, report
    (in_chroot.top / "dev/nvidia0").touch()
    assert in_chroot()[0] == 1
    (in_chroot.top / "dev/nvidia0").unlink()
    module = in_chroot.top / "any where/gpu-kit/lib/libstatedict-cuda.so"
    away = module.rename(module.with_suffix(".away"))
    assert in_chroot()[0] == 1
    away.rename(module)


def test_it_uses_pytorch_where_there_is_one(archive, tmp_path):
    call("tar", "-xf", archive, "-C", tmp_path)
    command = [tmp_path / "gpu-kit/run", "--double", "--report", tmp_path / "report"]
    report = call(*command, PYTHON=sys.executable)
    assert report.count("\npassed ") == 6 and "safetensors load_file" in report
