"""The portable wheel, installed without root and without a virtual environment."""

import platform
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from page_examples import check_page
from portable import SYSROOT, needs_conda
from support import FIXTURES, ROOT, call

pytestmark = needs_conda


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return Path(call(ROOT / "run", "wheel", tmp_path_factory.mktemp("dist")).strip())


@pytest.fixture(scope="module")
def target(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("target")
    call(sys.executable, "-m", "pip", "install", "--no-index", "--target", folder, wheel)
    return folder


def test_it_is_small_and_needs_nothing(wheel):
    assert wheel.name.endswith(f"-cp39-abi3-manylinux_2_28_{platform.machine()}.whl")
    assert wheel.stat().st_size < 10_000_000
    with zipfile.ZipFile(wheel) as archive:
        [metadata] = [name for name in archive.namelist() if name.endswith("/METADATA")]
        assert b"Requires-Dist" not in archive.read(metadata)
        assert set(re.findall(r"/man/man(\d)/", " ".join(archive.namelist()))) == set("157")


def test_each_bundled_library_has_its_licence(target):
    bundled = list(target.rglob("*-statedict.so*"))
    assert bundled
    for library in bundled:
        texts = (library.parent / "licenses" / library.name.replace("-statedict", "")).iterdir()
        assert sum(text.stat().st_size for text in texts) > 500, library


def test_no_file_needs_a_newer_glibc(target):
    for file in [*target.rglob("*.so*"), *target.glob("bin/sd-*")]:
        if file.is_file():
            versions = re.findall(r"GLIBC_2\.(\d+)", call("objdump", "-p", file))
            assert max(map(int, versions), default=0) <= 28, file


def test_the_tools_run_under_the_loader_of_glibc_2_28(target, tmp_path):
    loader = [next(SYSROOT.glob("lib64/ld-linux*")), "--library-path", SYSROOT / "lib64"]
    packed = tmp_path / "packed.pt"
    with zipfile.ZipFile(FIXTURES / "prefix/plain.pt") as plain:
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in plain.namelist():
                archive.writestr(name, plain.read(name))
    call(*loader, target / "bin/sd-diff", packed, FIXTURES / "prefix/plain.pt")
    command = [*loader, target / "bin/sd-verify", FIXTURES / "prefix/plain.pt"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and "libzip" not in done.stdout


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run_from_it(page, target, tmp_path):
    found = call(
        sys.executable, "-c", "import statedict as s; print(s.__file__)", PYTHONPATH=target
    )
    assert found.startswith(str(target))
    check_page(ROOT / page, tmp_path, target / "bin", PYTHONPATH=str(target))
