"""What the tests of sd-load --into and sd-rename share."""

import os
import subprocess

import torch
from support import BUILD


def paste(line, folder, status=0):
    """Runs a command that a tool printed, as a user's shell would."""
    env = {**os.environ, "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", line], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == status, (line, done)


def commands(text):
    return [line.strip() for line in text.splitlines() if line.startswith("  sd-")]


def assert_holds(state, wanted):
    assert sorted(state) == sorted(wanted)
    assert [key for key in wanted if not torch.equal(state[key], wanted[key])] == []
