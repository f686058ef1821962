"""deepspeed_job.py FOLDER RANKS: trains under each ZeRO stage, and saves what the engine holds."""

import os
import subprocess
import sys

import torch
import torch.distributed as dist
from ranks_model import Net

RUNS = {"zero1": (1, False), "zero2": (2, True), "zero3": (3, True), "bf16": (1, True)}


def link_moments(engine, groups):
    """DeepSpeed leaves a rank's moments unlinked from the parameters if they are padded."""
    inner = engine.optimizer.optimizer
    for parameters, flat in zip(groups, inner.param_groups, strict=True):
        state = inner.state[flat["params"][0]]
        for parameter in parameters:
            if getattr(parameter, "_hp_mapping", None):
                parameter._hp_mapping.set_optim_state_fragment(state["exp_avg"], state)


def work(rank, ranks):
    os.environ.update(
        RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_SIZE=str(ranks)
    )
    dist.init_process_group(
        "gloo", init_method=f"file://{os.getcwd()}/meeting", rank=rank, world_size=ranks
    )
    import deepspeed.comm.torch
    from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state

    deepspeed.comm.torch.build_shm_op = lambda: None  # gloo serves, and needs no compiler
    for name, (stage, half) in RUNS.items():
        torch.manual_seed(0)
        model = Net(17, 7)
        trained = {key: p for key, p in model.named_parameters() if p.requires_grad}
        groups = [[p for p in trained.values() if p.ndim == n] for n in (2, 1)]
        optimizer = torch.optim.AdamW([{"params": list(group)} for group in groups], 0.01)
        config = {
            "train_micro_batch_size_per_gpu": 6,
            "bf16": {"enabled": half},
            "zero_optimization": {"stage": stage, "sub_group_size": 50, "reduce_bucket_size": 2000},
        }
        if name == "bf16":
            config["data_types"] = {"grad_accum_dtype": "fp32"}
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        for step in range(2):
            engine.backward(engine(torch.arange(6) + rank + step).float().square().mean())
            engine.step()
        engine.save_checkpoint(name)
        if stage < 3:
            link_moments(engine, groups)
        held = {
            key: {"weight": safe_get_full_fp32_param(p).clone()}
            | {
                moment: safe_get_full_optimizer_state(p, moment).clone()
                for moment in ("exp_avg", "exp_avg_sq")
            }
            for key, p in trained.items()
        }
        if rank == 0:
            torch.save(held, f"{name}.pt")
        dist.barrier()


if __name__ == "__main__":
    os.environ.update(
        DS_ACCELERATOR="cpu", GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1", MASTER_PORT="29741"
    )
    os.chdir(sys.argv[1])
    torch.multiprocessing.spawn(work, (int(sys.argv[2]),), int(sys.argv[2]))
    for name in "zero2", "zero3":
        folders = (
            "--input_folder",
            f"{name}/global_step2",
            "--output_folder",
            f"{name}_universal/step",
        )
        converter = sys.executable, "-m", "deepspeed.checkpoint.ds_to_universal"
        subprocess.run([*converter, *folders, "--inject_missing_state"], check=True)
