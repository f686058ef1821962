"""The benchmark's folders of ranks. One process writes them, by playing each rank in turn."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch._C._distributed_c10d import HashStore
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

Tensors = dict[str, torch.Tensor]


def write_dtensors(tensors: Tensors, folder: Path, ranks: int, dimension: int) -> None:
    for rank in range(ranks):
        dist.init_process_group("fake", rank=rank, world_size=ranks, store=HashStore())
        mesh = init_device_mesh("cpu", (ranks,))
        state = {}
        for key, whole in tensors.items():
            cut = min(dimension, whole.ndim - 1)
            step = math.ceil(whole.shape[cut] / ranks)
            start = min(rank * step, whole.shape[cut])
            own = whole.narrow(cut, start, min(step, whole.shape[cut] - start)).clone()
            state[key] = DTensor.from_local(
                own, mesh, [Shard(cut)], shape=whole.shape, stride=whole.stride()
            )
        torch.save(state, folder / f"model_world_size_{ranks}_rank_{rank}.pt")
        dist.destroy_process_group()


def write_zero(tensors: Tensors, folder: Path, ranks: int) -> None:
    """Stage 3 without the optimizer's moments, which a merge of the weights does not read."""
    (folder / "latest").write_text("step")
    (folder / "step").mkdir()
    model = {
        "module": {key: torch.empty(0) for key in tensors},
        "param_shapes": [{key: tensor.shape for key, tensor in tensors.items()}],
        "buffer_names": [],
        "shared_params": {},
    }
    for rank in range(ranks):
        flat = torch.cat([tensor.flatten().chunk(ranks)[rank] for tensor in tensors.values()])
        state = {"zero_stage": 3, "partition_count": ranks, "fp32_flat_groups": [flat]}
        start = f"{folder}/step/zero_pp_rank_{rank}_mp_rank_00"
        torch.save(model, f"{start}_model_states.pt")
        torch.save({"optimizer_state_dict": state}, f"{start}_optim_states.pt")


WRITERS: dict[str, Callable[[Tensors, Path], object]] = {
    "rows": lambda tensors, folder: write_dtensors(tensors, folder, 4, 0),
    "columns": lambda tensors, folder: write_dtensors(tensors, folder, 4, 1),
    "ranks128": lambda tensors, folder: write_dtensors(tensors, folder, 128, 0),
    "ranks512": lambda tensors, folder: write_dtensors(tensors, folder, 512, 0),
    "zero": lambda tensors, folder: write_zero(tensors, folder, 4),
    "dcp": lambda tensors, folder: dcp.save({"model": tensors}, checkpoint_id=folder),  # type: ignore[attr-defined]
}
