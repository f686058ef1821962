"""The GPU benchmark, on cuda:0: loading against the peers, and comparing against a plain copy.

Each figure is the best of five, with the file in the page cache and CUDA already started.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

RUNS = 5
LAYER_SIDE = 4096


def run_program(program: Path, *args: object) -> dict[str, float]:
    done = subprocess.run([program, *map(str, args)], stdout=subprocess.PIPE, check=True)
    return dict(json.loads(done.stdout))


def time_peer(load: Callable[[], object]) -> float:
    """PyTorch's cache of GPU memory is emptied, so that it allocates as a new process would."""
    best = float("inf")
    for _ in range(RUNS):
        torch.cuda.empty_cache()
        torch.cuda.synchronize()
        start = time.perf_counter()
        loaded = load()
        torch.cuda.synchronize()
        best = min(best, time.perf_counter() - start)
        del loaded
    return best


def make_model(size: int) -> dict[str, torch.Tensor]:
    weight = torch.randn(LAYER_SIDE, LAYER_SIDE).bfloat16()
    model = {}
    for layer in range(max(1, size // weight.nbytes)):
        model[f"layers.{layer}.weight"] = weight + layer
        model[f"layers.{layer}.bias"] = weight[0] + layer
    return model


def show(name: str, size: int, seconds: float, remark: str = "") -> None:
    print(f"  {name:<28}{size / seconds / 1e9:8.1f} GB/s  {remark}".rstrip())


def against(ratio: float, goal: float) -> str:
    return f"{ratio:.2f} (goal {goal:g}: {'met' if ratio >= goal else 'MISSED'})"


def bench_loading(program: Path, size: int, folder: Path) -> None:
    model = make_model(size)
    size = sum(tensor.nbytes for tensor in model.values())
    zipped, safe = folder / "model.pt", folder / "model.safetensors"
    torch.save(model, zipped)
    save_file(model, safe)
    ours = run_program(program, "load", zipped)["load"]
    pytorch = time_peer(lambda: torch.load(zipped, map_location="cuda"))
    safetensors = time_peer(lambda: load_file(safe, device="cuda"))
    print(f"Loading {size / 1e9:.1f} GB in {len(model)} tensors; the ratio is our speed to theirs")
    show("libstatedict, with CRCs", size, ours)
    show("torch.load", size, pytorch, against(pytorch / ours, 2))
    show("safetensors load_file", size, safetensors, against(safetensors / ours, 1))


def bench_comparing(program: Path, size: int) -> None:
    times = run_program(program, "compare", size)
    print(
        f"Comparing {size / 1e9:.1f} GB of float32, counting both sides; the ratio is to the copy"
    )
    show("device-to-device copy", 2 * size, times["copy"])
    for name, key in [
        ("kernel, equal", "kernel"),
        ("kernel, all different", "kernel_all_different"),
        ("sd_diff_new(), equal", "diff"),
    ]:
        show(name, 2 * size, times[key], against(times["copy"] / times[key], 0.8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="bench_gpu_real, from the build")
    parser.add_argument("--gigabytes", type=float, default=4, help="of each input (default 4)")
    args = parser.parse_args()
    size = min(int(args.gigabytes * 1e9), torch.cuda.mem_get_info()[0] // 3) // 16 * 16
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    bench_comparing(args.program, size)
    with tempfile.TemporaryDirectory() as folder:
        bench_loading(args.program, size, Path(folder))


if __name__ == "__main__":
    main()
