"""Files past the limits of the classic zip format, and memory that does not grow with them."""

import signal
import subprocess
import time
import zipfile
from pathlib import Path

import pytest
import torch
from support import PLAIN_POSIX, SANITIZED, command, peak_memory, run, save

HUGE = 2**32 + 12345


@pytest.fixture
def huge(tmp_path):
    """A sparse file with a record over 4 GiB, and a small one behind it."""
    path = tmp_path / "huge.pt"
    with torch.serialization.skip_data():
        torch.save(
            {"module.w": torch.empty(HUGE, dtype=torch.uint8), "module.b": torch.ones(3)}, path
        )
    reader = torch._C.PyTorchFileReader(str(path))
    with path.open("r+b") as file:
        file.seek(reader.get_record_offset("data/0") + HUGE - 1)
        file.write(b"\x07")
        file.seek(reader.get_record_offset("data/1"))
        file.write(torch.arange(3.0).numpy().tobytes())
    yield path
    for file in tmp_path.iterdir():
        file.unlink()


@pytest.mark.exhaustive
def test_a_record_over_4_gib(huge):
    out = huge.with_name("out.pt")
    peaks = [
        peak_memory("sd-strip-prefix", huge, "-o", out),
        peak_memory("sd-diff", huge, out, "--ignore-prefix"),
        peak_memory("sd-load", out, "--map-location", "cpu"),
    ]
    loaded = torch.load(out, mmap=True)
    assert (len(loaded["w"]), loaded["w"][-1], loaded["b"].tolist()) == (HUGE, 7, [0, 1, 2])
    assert zipfile.ZipFile(out).testzip() is None
    assert SANITIZED or max(peaks) < 64e6


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_partial_output(huge, number):
    process = subprocess.Popen(
        command("sd-strip-prefix", huge, "-o", huge.with_name("out.pt")),
        # A suite that runs in the background has SIGINT ignored, which the tool would inherit.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while "wchar: 0\n" in Path(f"/proc/{process.pid}/io").read_text():
        assert process.poll() is None
        time.sleep(0.001)
    process.send_signal(number)
    assert process.wait() == -number
    if PLAIN_POSIX and number == signal.SIGKILL:  # there, no file is without a name
        (hidden,) = huge.parent.glob(".statedict-*.tmp")
        hidden.unlink()
    assert list(huge.parent.iterdir()) == [huge]


@pytest.mark.exhaustive
def test_more_than_65535_records(tmp_path):
    count = 66_000
    state = {f"module.{i}": torch.tensor(i) for i in range(count)}
    run("sd-strip-prefix", save(state, tmp_path / "in.pt"), "-o", tmp_path / "out.pt")
    loaded = torch.load(tmp_path / "out.pt", weights_only=False)
    assert [(key, int(value)) for key, value in loaded.items()] == [
        (str(i), i) for i in range(count)
    ]
    subprocess.run(["unzip", "-tqq", tmp_path / "out.pt"], check=True)
