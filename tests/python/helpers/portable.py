"""What the tests of the portable packages share."""

import platform
import shutil

import pytest
from support import CACHE

SYSROOT = CACHE / f"portable/tools/{platform.machine()}-conda-linux-gnu/sysroot"

needs_conda = pytest.mark.skipif(
    not any(map(shutil.which, ["micromamba", "mamba", "conda"])),
    reason="its compiler comes from conda-forge, and there is no micromamba, mamba or conda",
)
