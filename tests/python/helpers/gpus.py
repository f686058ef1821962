"""The machines that tools run on in tests: the test double of CUDA, or this one's real GPUs."""

import functools
import os
import subprocess

import pytest
from support import BUILD, command

DOUBLE = BUILD / "tests/gpu/double/libstatedict-cuda.so"


def double(**scene):
    """An environment with the double, set up by the variables in tests/gpu/double/machine.h."""
    visible = scene.pop("visible", None)
    env = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
    env |= {f"DOUBLE_{key.upper()}": str(value) for key, value in scene.items()}
    env |= {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    return env | {"STATEDICT_CUDA_MODULE": str(DOUBLE)}


@functools.cache
def _why_no_gpu():
    """Only a missing module, driver or GPU is a reason; any other failure is for tests to meet."""
    done = subprocess.run(command("sd-replica-check", "-q"), capture_output=True, text=True)
    absences = ("is not installed", "no NVIDIA driver", "sees no GPU")
    return done.stderr.splitlines()[0] if any(text in done.stderr for text in absences) else None


def environment(machine):
    if machine == "real" and _why_no_gpu():
        pytest.skip(_why_no_gpu())
    return double() if machine == "double" else dict(os.environ)


def devices(machine, count):
    """A --devices list for so many replicas. One real GPU is enough for any number."""
    names = {"cpu": ["cpu"] * count, "real": ["cuda:0"] * count}
    return ",".join(names.get(machine) or [f"cuda:{index}" for index in range(count)])
