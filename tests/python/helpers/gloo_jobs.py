"""gloo_jobs.py FOLDER RANKS SEED: real ranks save random layouts, and load what the tools wrote."""

import os
import random
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks_model import Net
from support import run
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

LAYOUTS = 6
DTYPES = torch.float32, torch.bfloat16, torch.int64


def save(state, name, whole=None):
    Path(name).mkdir(exist_ok=True)
    torch.save(state, f"{name}/model_rank{dist.get_rank()}.pt")
    if whole is not None and dist.get_rank() == 0:
        torch.save(whole, f"{name}.pt")


def random_mesh(chance):
    """Its ranks are in any order along the first dimension, so that file order says nothing."""
    count = dist.get_world_size()
    first = chance.choice([n for n in range(1, count + 1) if count % n == 0])
    shape = chance.choice([(count,), (first, count // first), (first, 1, count // first)])
    ranks = torch.arange(count).reshape(shape[::-1]).permute(*reversed(range(len(shape))))
    return DeviceMesh("cpu", ranks if chance.random() < 0.5 else torch.arange(count).reshape(shape))


def random_placement(chance, dimensions):
    dimension = chance.randrange(dimensions)
    strided = _StridedShard(dimension, split_factor=chance.choice([5, 7]))
    return chance.choice([Replicate(), Shard(dimension), Shard(dimension), Shard(0), strided])


def save_random_layout(name, chance):
    meshes = [random_mesh(chance) for _ in range(2)]
    whole, state = {}, {}
    for index in range(12):
        shape = [chance.randint(1, 23) for _ in range(chance.randint(1, 3))]
        tensor = (torch.randn(shape) * 100).to(chance.choice(DTYPES))
        mesh = chance.choice(meshes)
        placements = [random_placement(chance, len(shape)) for _ in range(mesh.ndim)]
        strided = [i for i, one in enumerate(placements) if isinstance(one, _StridedShard)]
        for i in strided[1:]:
            placements[i] = Replicate()
        key = f"layers.{index}.weight"
        whole[key] = tensor
        state[key] = distribute_tensor(tensor, mesh, placements, src_data_rank=None)
    save(state, name, whole)


def sharded_net(seed, mesh):
    torch.manual_seed(seed)
    model = fully_shard(Net(13, 5), mesh=mesh)
    return model, torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 0.01)


def train(model, optimizer):
    model(torch.arange(4) + dist.get_rank()).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def gathered(value):
    if isinstance(value, dict):
        return {key: gathered(item) for key, item in value.items()}
    return value.full_tensor() if isinstance(value, DTensor) else value


def resume(mesh):
    """Merges the ranks' files into a distributed checkpoint, and loads that on another mesh."""
    model, optimizer = sharded_net(1, mesh)
    train(model, optimizer)
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    save(state, "trained", gathered(state))
    dcp.save(state, checkpoint_id="by_rank", use_collectives=False)
    dcp.save(state, storage_writer=dcp.FileSystemWriter("zstd", _extensions=[ZStandard()]))
    dist.barrier()
    if dist.get_rank() == 0:
        run("sd-convert", "trained", "--format", "dcp", "-o", "written/")
    dist.barrier()
    other = init_device_mesh("cpu", (2, mesh.size() // 2), mesh_dim_names=("copy", "shard"))
    again = sharded_net(2, other)
    state = dict(zip(("model", "optimizer"), get_state_dict(*again), strict=True))
    dcp.load(state, checkpoint_id="written")
    set_state_dict(*again, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    state = dict(zip(("model", "optimizer"), get_state_dict(*again), strict=True))
    save(state, "resumed", gathered(state))


def work(rank, count, seed):
    warnings.simplefilter("ignore")
    meeting = f"file://{Path.cwd()}/meeting"
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=count)
    torch.manual_seed(seed)
    chance = random.Random(seed)
    for index in range(LAYOUTS):
        save_random_layout(f"random{index}", chance)
    mesh = init_device_mesh("cpu", (count,))
    own = torch.full((2,), float(rank))
    rows = distribute_tensor(torch.ones(8, 2), mesh, [Shard(0)])
    save({"fc.weight": DTensor.from_local(own, mesh, [Partial()])}, "partial")
    save({"fc.weight": rows, "fc.bias": DTensor.from_local(own, mesh, [Replicate()])}, "drifted")
    save({"fc.weight": rows, "norm.running_mean": own, "seeds": [rank, 1]}, "statistics")
    save({"_flat_param": rows}, "flat")
    resume(mesh)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    os.chdir(sys.argv[1])
    torch.set_num_threads(1)
    ranks = int(sys.argv[2])
    torch.multiprocessing.start_processes(
        work, (ranks, int(sys.argv[3])), ranks, start_method="fork"
    )
