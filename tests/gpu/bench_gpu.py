"""The peers' side of the GPU benchmark, on the files that bench_gpu has left in a folder.

Each figure is the best of five, with CUDA started and the files in the page cache.
"""

import argparse
import importlib.util
import json
import time
from collections.abc import Callable
from pathlib import Path

import torch

RUNS = 5


def best_time(work: Callable[[], object], output: Path | None) -> float:
    """PyTorch's cache of GPU memory is emptied, so that it allocates as a new process would."""
    best = float("inf")
    for _ in range(RUNS):
        if output:
            output.unlink(missing_ok=True)
        torch.cuda.empty_cache()
        start = time.perf_counter()
        result = work()
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.synchronize()
        best = min(best, time.perf_counter() - start)
        del result
    return best


def bench(file: Path, device: str) -> None:
    ours = json.loads(file.with_suffix(".json").read_text())
    model = torch.load(file, map_location=device)
    size = sum(tensor.nbytes for tensor in model.values())
    output = file.with_suffix(".peer")

    def show(name: str, job: str, work: Callable[[], object]) -> None:
        seconds = best_time(work, output if job == "save" else None)
        verdict = (
            f"{seconds / ours[job]:.2f} (goal 1: {'met' if seconds > ours[job] else 'MISSED'})"
        )
        print(f"  {f'{name}, {len(model)} tensors':<40}{size / seconds / 1e9:8.1f} GB/s  {verdict}")

    show("torch.load", "load", lambda: torch.load(file, map_location=device))
    show("torch.save", "save", lambda: torch.save(model, output))
    if importlib.util.find_spec("safetensors"):
        from safetensors.torch import load_file, save_file

        show("safetensors save_file", "save", lambda: save_file(model, output))
        show("safetensors load_file", "load", lambda: load_file(output, device=device))
    else:
        print("  safetensors was skipped: it is not installed")
    output.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cuda:0", help="cpu only tries this script")
    args = parser.parse_args()
    print(f"PyTorch {torch.__version__} on {args.device}; the ratio is our speed to theirs")
    for file in sorted(args.folder.glob("*.pt")):
        bench(file, args.device)


if __name__ == "__main__":
    main()
