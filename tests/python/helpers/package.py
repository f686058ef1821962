"""The Python package of the build, for the tests that import it."""

import os
import subprocess
import sys

import pytest
from support import SANITIZED

if SANITIZED and "asan" not in os.environ.get("LD_PRELOAD", ""):
    pytest.skip("Python must preload the sanitizer, as .ci/run does", allow_module_level=True)

import statedict  # noqa: E402

__all__ = ["python", "statedict"]


def python(program, *args):
    """What a fresh interpreter prints."""
    command = [sys.executable, "-c", program, *map(os.fspath, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout
