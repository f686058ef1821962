"""What a C program builds, judged by PyTorch; and every getter on NULL."""

import re
import subprocess
import sys

import torch
from support import BUILD, ROOT, peak_memory, run, unsanitized


def test_an_optimizer_built_in_c_keeps_its_state(tmp_path):
    run("../tests/build_checkpoint", tmp_path / "a.pt", "1000003")
    loaded = torch.load(tmp_path / "a.pt")
    assert list(loaded) == ["model", "optimizer", "loss/train", "dtype", "large"]
    assert (loaded["loss/train"], loaded["dtype"]) == (b"\xff\0", torch.float16)
    assert torch.equal(loaded["large"], (torch.arange(1000003) % 251).to(torch.uint8))
    weight = loaded["model"]["weight"]
    assert type(weight) is torch.nn.Parameter and loaded["model"]._metadata == {}
    optimizer = torch.optim.Adam([weight])
    optimizer.load_state_dict(loaded["optimizer"])
    assert optimizer.state[weight]["exp_avg"].tolist() == [1, 2]
    assert optimizer.state[weight]["step"] == 2 and optimizer.param_groups[0]["betas"] == (
        0.5,
        0.75,
    )


@unsanitized
def test_a_produced_tensor_needs_no_memory(tmp_path):
    assert peak_memory("../tests/build_checkpoint", tmp_path / "a.pt", str(100 << 20)) < 20 << 20


@unsanitized
def test_every_getter_accepts_null():
    headers = "".join(path.read_text() for path in ROOT.glob("libstatedict/include/*/*.h"))
    getters = re.findall(r"^SD_API (?!sd_status)[^;(]*\b(sd_\w+)\(const sd_", headers, re.MULTILINE)
    program = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
for name in sys.argv[2:]:
    print(name, flush=True)
    library[name](*[None] * 6)
"""
    command = [sys.executable, "-c", program, BUILD / "lib/libstatedict.so", *getters]
    done = subprocess.run(command, capture_output=True, text=True)
    assert len(getters) > 100 and done.returncode == 0, done.stdout[-60:]
