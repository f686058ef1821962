"""examples/classify.c gives PyTorch's outputs."""

import corpus_lib
import pytest
import torch
from support import FIXTURES, run, save, save_legacy
from torch import nn

INPUT = [0.5, -1.0, 2.0, 0.0]


@pytest.mark.parametrize("writer", [save, save_legacy])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_outputs(writer, dtype, tmp_path):
    layers = nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3)
    model = corpus_lib.seeded(nn.Sequential(*layers)).to(dtype).eval()
    state = {"epoch": 3, "state_dict": nn.DataParallel(model).state_dict()}
    printed = run("classify", writer(state, tmp_path / "x.pt", "cuda:0"), *map(str, INPUT)).out
    wanted = model.float()(torch.tensor([INPUT]))[0].tolist()
    assert list(map(float, printed.split())) == pytest.approx(wanted, abs=1e-5)


def test_another_network_is_refused():
    assert "no 0.bias" in run("classify", FIXTURES / "prefix/plain.pt", "1", status=1).err
