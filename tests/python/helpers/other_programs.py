"""For tests in which a tool is disturbed: the shims, and a folder's files before and after."""

import os
import shutil
import signal
import subprocess

from support import BUILD, command


def preloaded(shim, **settings):
    return {
        **os.environ,
        "LD_PRELOAD": str(BUILD / "lib" / f"libstatedict_{shim}.so"),
        "ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":verify_asan_link_order=0",
        **{f"FAULT_{name.upper()}": str(value) for name, value in settings.items()},
    }


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def restore(folder, files):
    shutil.rmtree(folder)
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)


def stopped(arguments, folder, step, **settings):
    """Starts a tool, and waits until it has stopped before its step'th call."""
    env = preloaded("faults", kind="stop", step=step, **settings)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    tool = subprocess.Popen(command(*arguments, "-j1"), cwd=folder, env=env, **pipes)
    assert os.WIFSTOPPED(os.waitpid(tool.pid, os.WUNTRACED)[1])
    return tool


def resumed(tool):
    tool.send_signal(signal.SIGCONT)
    errors = tool.communicate(timeout=600)[1]
    return tool.returncode, errors
