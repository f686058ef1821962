#!/bin/sh
# Runs all that needs a GPU, and installs nothing. It is also the GPU kit's `run`, so it uses only
# what any Linux has.
set -u

usage() {
    cat <<'END'
Usage: run [--report FILE] [--gigabytes N] [--double]

Tests and measures libstatedict on this machine's GPUs, within eight minutes. The exit status is 0
if all passed, 1 if anything failed, and 77 if there is no GPU.

  --report FILE   where the report goes (default: gpu-report.txt, in the current folder)
  --gigabytes N   the size of the benchmark's inputs (default 2); TMPDIR needs three times that
  --double        use the test double of CUDA; this tests the kit itself, and no GPU
END
}

root=$(cd "$(dirname "$0")" && pwd)
[ -d "$root/fixtures" ] || root=$(cd "$root/../.." && pwd)
build=${STATEDICT_BUILD_DIR:-$root}
[ ! -d "$root/bin" ] || build=$root
python=${PYTHON:-python3}
report=gpu-report.txt
gigabytes=2
machine=real
while [ $# -gt 0 ]; do
    case $1 in
    --report) report=${2:?} && shift ;;
    --gigabytes) gigabytes=${2:?} && shift ;;
    --double) machine=double gigabytes=0.001 ;;
    -h | --help) usage && exit 0 ;;
    *) usage >&2 && exit 1 ;;
    esac
    shift
done

scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' INT TERM
deadline=$(($(date +%s) + 465))

note() {
    echo "$1" >>"$scratch/outcomes"
}

# step NAME SECONDS COMMAND...
step() {
    name=$1 limit=$2 start=$(date +%s)
    shift 2
    [ $((start + limit)) -le $deadline ] || limit=$((deadline - start))
    printf '\n== %s\n' "$name"
    if [ "$limit" -le 0 ]; then
        note "FAILED   $name: no time was left"
        return
    fi
    # Through a file, since a process that hangs in the driver would keep a pipe open.
    timeout -s KILL "$limit" "$@" </dev/null >"$scratch/output" 2>&1
    status=$?
    cat "$scratch/output"
    if [ $status = 0 ]; then
        note "passed   $name ($(($(date +%s) - start)) s)"
    else
        note "FAILED   $name (exit status $status after $(($(date +%s) - start)) of $limit s)"
    fi
}

has_gpu_hardware() {
    for node in /dev/nvidia[0-9]*; do
        [ ! -e "$node" ] || return 0
    done
    for device in /sys/bus/pci/devices/*; do
        case $(cat "$device/vendor" "$device/class" 2>/dev/null | tr -d '\n') in
        0x10de0x03*) return 0 ;;
        esac
    done
    timeout -s KILL 10 nvidia-smi -L 2>/dev/null | grep -q '^GPU '
}

set_environment() {
    # The CUDA Toolkit or PyTorch's packages have cuBLAS, where the loader may not look.
    packages=$("$python" -c 'import site; print(site.getsitepackages()[0])' 2>/dev/null)
    toolkit=${CUDA_HOME:-/usr/local/cuda}
    export LD_LIBRARY_PATH="$build/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    for folder in "$packages/nvidia/cu13/lib" "$packages/nvidia/cublas/lib" "$toolkit/lib64"; do
        [ ! -d "$folder" ] || LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$folder
    done
    export PATH="$PATH:$toolkit/bin" STATEDICT_BUILD_DIR="$build"
    [ $machine = double ] || return 0
    LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$build/tests/gpu/double
    export STATEDICT_CUDA_MODULE="$build/tests/gpu/double/libstatedict-cuda.so"
}

describe_machine() {
    echo "$("$build/bin/sd-replica-check" --version), $(date -u '+%Y-%m-%d %H:%M UTC')"
    echo "$(uname -srm), $(nproc) CPUs"
    if [ $machine = double ]; then
        echo "This ran on the test double. It says nothing about any GPU, nor about speed."
    else
        timeout -s KILL 20 nvidia-smi --format=csv \
            --query-gpu=index,name,driver_version,memory.total,pci.bus_id 2>&1
    fi
}

has_no_gpu() {
    timeout -s KILL 60 "$build/bin/sd-load" fixtures/prefix/plain.pt --map-location cuda:0 2>&1 |
        grep -E 'no NVIDIA driver|sees no GPU|is not installed' >"$scratch/absence" &&
        ! has_gpu_hardware
}

run_python_steps() {
    if ! timeout -s KILL 60 "$python" -c 'import numpy, torch' 2>/dev/null; then
        note "skipped  PyTorch's replay and the peers: $python has no torch with numpy"
        return
    fi
    device=cuda:0
    [ $machine = real ] || device=cpu
    if [ $device = cpu ] || "$python" -c 'import torch; assert torch.cuda.is_available()'; then
        step "benchmark of the peers" 100 "$python" tests/gpu/bench_gpu.py "$scratch" --device $device
    else
        note "skipped  benchmark of the peers: this PyTorch cannot use the GPU"
    fi
    step "tools and Python package, judged by PyTorch" 150 env PYTHONPATH="$root/pytest" "$python" \
        -m pytest -q -ra -p no:cacheprovider -o addopts=--import-mode=importlib -k $machine \
        tests/python/device tests/python/replica
}

run_all() {
    cd "$root" || return
    set_environment
    describe_machine
    if has_no_gpu; then
        cat "$scratch/absence"
        if grep -q 'is not installed' "$scratch/absence"; then
            note "FAILED   the CUDA module was not built"
        else
            note "no GPU   so nothing was tested"
        fi
        return
    fi
    suite=$build/tests/gpu/test_device_$machine
    seconds=20 small=
    [ $machine = real ] || seconds=0.1 small=DOUBLE_MEMORY=64000000
    step "replica check" 60 "$build/bin/sd-replica-check" --timeout 15
    step "stress test" 90 env $small "$build/bin/sd-replica-check" --timeout 20 --mode ddp \
        --stress $seconds
    step "library tests" 150 "$suite"
    step "benchmark" 100 "$build/tests/gpu/bench_gpu_$machine" "$scratch" "$gigabytes"
    run_python_steps
    if [ $machine = double ] || ! command -v compute-sanitizer >/dev/null; then
        note "skipped  compute-sanitizer: it needs a real GPU, and a place on the PATH"
        return
    fi
    # Some tests provoke errors from CUDA's API, so those do not count.
    set -- compute-sanitizer --report-api-errors no --error-exitcode 1
    step "compute-sanitizer memcheck" 200 env CK_FORK=no "$@" --tool memcheck "$suite"
    # This is too slow for cuBLAS and for the large tensors.
    step "compute-sanitizer racecheck" 100 env CK_FORK=no SMALL_TESTS_ONLY=1 "$@" --tool racecheck \
        "$suite"
}

: >"$scratch/outcomes"
{
    (run_all)
    printf '\n== Summary\n'
    cat "$scratch/outcomes"
} 2>&1 | tee "$report" || exit 1
echo "The report is in $report"
! grep -q '^FAILED' "$scratch/outcomes" || exit 1
! grep -q '^no GPU' "$scratch/outcomes" || exit 77
grep -q '^passed' "$scratch/outcomes"
