"""PyTorch loads the distributed checkpoints that we write."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from support import FIXTURES, described, run, save, snapshot
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from unusual import packed_state


def test_nested_values_and_views_come_back(tmp_path):
    base = torch.randn(4, 6)
    state = {
        "model": {"a.weight": base.T, "b.weight": base[1:3], "empty": torch.ones(0, 2)},
        "lists": [{"lr": 0.1, "betas": (0.9, 0.99)}, torch.tensor(3), [1, 2]],
        "wide": torch.ones(3).to(torch.float8_e4m3fn),
        "name": "run",
    }
    run("sd-convert", save(state, tmp_path / "in.pt"), "--format", "dcp", "-o", tmp_path / "out")
    dcp_to_torch_save(tmp_path / "out", tmp_path / "back.pt")
    assert snapshot(torch.load(tmp_path / "back.pt"), False) == snapshot(state, False)
    run("sd-diff", tmp_path / "out", tmp_path / "in.pt")


def test_numbered_optimizer_state_is_restored_after_the_trip(tmp_path):
    model = nn.Linear(2, 3)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    path = save({"optimizer": optimizer.state_dict()}, tmp_path / "in.pt")
    run("sd-convert", path, "--format", "dcp", "-o", tmp_path / "out")
    run("sd-convert", tmp_path / "out", "-o", tmp_path / "back.pt")
    again = torch.optim.Adam(model.parameters())
    again.load_state_dict(torch.load(tmp_path / "back.pt")["optimizer"])
    assert described(again.state[model.weight]) == described(optimizer.state[model.weight])


def test_an_old_checkpoint_is_replaced_whole_and_only_with_force(tmp_path):
    out = tmp_path / "out"
    dcp.save({"old": torch.zeros(2)}, checkpoint_id=out)
    line = "sd-convert", FIXTURES / "prefix/plain.pt", "--format", "dcp", "-o", out
    run(*line, status=2)
    run(*line, "--force")
    assert sorted(path.name for path in out.iterdir()) == [".metadata", "__0_1.distcp"]
    run("sd-diff", out, FIXTURES / "prefix/plain.pt")
    run("sd-convert", out, "--format", "dcp", "-o", out, "--force", status=2)


@pytest.mark.parametrize(
    "state",
    [{"a.b": 1, "a": {"b": 2}}, {(1, 2): 3}, {"s": torch.eye(2).to_sparse()}, packed_state(), [1]],
)
def test_what_the_format_cannot_hold_is_refused(state, tmp_path):
    path = save(state, tmp_path / "in.pt")
    run("sd-convert", path, "--format", "dcp", "-o", tmp_path / "out", status=2)
    assert list(tmp_path.iterdir()) == [path]
