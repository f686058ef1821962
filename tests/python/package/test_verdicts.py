"""statedict.diff, verify and compare_ranks."""

import json
import shutil

import pytest
import torch
from package import python, statedict
from support import FIXTURES, save
from torch import nn


def test_diff_takes_paths_state_dicts_and_modules(tmp_path):
    model = nn.Linear(3, 2)
    path = save({"state_dict": model.state_dict(), "epoch": 1}, tmp_path / "a.pt")
    arrays = {key: tensor.numpy().copy() for key, tensor in model.state_dict().items()}
    for other in (model, model.state_dict(), arrays, statedict.open(path)):
        assert statedict.diff(path, other, "state_dict").equal
    assert not statedict.diff(model, nn.DataParallel(model)).equal
    assert statedict.diff(model, nn.DataParallel(model), ignore_prefix=True).equal
    model.weight.data[1, 2] += 0.25
    found = statedict.diff(arrays, model)
    assert [(d.path, d.kind, d.elements) for d in found.differences] == [("weight", "value", 1)]
    assert "weight: 1 element of float32 [2, 3], by up to 0.25" in repr(found)
    assert statedict.diff(arrays, model, atol=0.3).equal
    assert statedict.diff(arrays, model, ignore="wei*").equal
    with pytest.raises(TypeError, match="equal"):
        bool(found)


def test_verify_covers_every_checkpoint_of_a_folder(tmp_path):
    shutil.copy(FIXTURES / "safetensors/dataparallel.safetensors", tmp_path / "model.safetensors")
    optimizer = save({"state": torch.full([100], torch.nan)}, tmp_path / "optimizer.pt")
    sound = statedict.verify(tmp_path)
    assert sound.ok and sound and (sound.checkpoints, sound.not_checked) == (2, [])
    assert [found.kind for found in statedict.verify(tmp_path, finite=True).damaged] == [
        "nonfinite"
    ]
    optimizer.write_bytes(optimizer.read_bytes()[:-200])
    damaged = statedict.verify(tmp_path)
    assert not damaged.ok and not damaged and "optimizer.pt" in repr(damaged)


# Forked, so that torch is imported once.
JOB = """
import json, os, sys, torch, statedict
import torch.distributed as dist

def work(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=rank, world_size=3)
    net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
    model = torch.nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(rank)
    model(torch.randn(8, 4)).square().sum().backward()
    optimizer.step()
    results = {"trained": statedict.compare_ranks(model)}
    if rank == 2:
        net[0].weight.data.view(torch.int32)[1, 1] ^= 1
    results["drifted"] = statedict.compare_ranks(model)
    pair = dist.new_group([1, 2])
    if rank > 0:
        results["pair"] = statedict.compare_ranks(model, pair)
    shown = {name: [r.equal, r.outliers, repr(r)] for name, r in results.items()}
    try:
        statedict.compare_ranks({"f": (lambda: 1) if rank == 1 else 0})
    except statedict.Error as error:
        shown["failure"] = error.message
    os.write(1, json.dumps([rank, shown]).encode() + b"\\n")
    dist.barrier()

torch.optim.SGD([torch.zeros(1)], 0.1)
torch.multiprocessing.start_processes(work, nprocs=3, start_method="fork")
"""


def test_compare_ranks_names_the_drifted_rank_on_every_rank(tmp_path):
    ranks = dict(map(json.loads, python(JOB, tmp_path).splitlines()))
    for shown in (ranks[0], ranks[1], ranks[2]):
        assert shown["trained"][:2] == [True, []] and "2 BatchNorm" in shown["trained"][2]
        assert shown["drifted"][:2] == [False, [2]]
        assert "module.0.weight: ranks 0, 1 against rank 2" in shown["drifted"][2]
    assert ranks[1]["pair"][:2] == ranks[2]["pair"][:2] == [False, [1, 2]]
    assert "rank 1 could not" in ranks[0]["failure"] and "pickle" in ranks[1]["failure"]
