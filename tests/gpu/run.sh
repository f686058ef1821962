#!/usr/bin/env bash
# Runs all that needs a real GPU, on a build with the tests: run.sh BUILD PYTHON [BENCH ARGS].
# It installs nothing. A step that lacks its tools is listed as skipped; the others still run.
set -uo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "$1" && pwd)
python=$2
shift 2
suite=$build/tests/gpu/test_device_real
outcomes=()
failed=0

skip() {
    outcomes+=("skipped  $1: $2")
}

step() {
    echo "== $1"
    if "${@:2}" </dev/null; then
        outcomes+=("passed   $1")
    else
        outcomes+=("FAILED   $1")
        failed=1
    fi
}

python_has() {
    "$python" -c "$1" 2>/dev/null
}

# Some of the tests provoke errors from CUDA's API, so those do not count.
sanitizer=(compute-sanitizer --tool memcheck --report-api-errors no --error-exitcode 1)

if [[ ! -x $suite ]]; then
    echo "The GPU tests and benchmark were skipped: the CUDA module was not built."
    exit 0
fi
report=$("$build/bin/sd-replica-check" 2>&1)
status=$?
if [[ $report == *"no NVIDIA driver"* || $report == *"sees no GPU"* ]]; then
    echo "The GPU tests and benchmark were skipped: ${report%%$'\n'*}"
    exit 0
fi
step "replica check" test $status = 0
echo "$report"
step "library tests" "$suite"

if command -v compute-sanitizer >/dev/null; then
    step "compute-sanitizer" env CK_FORK=no "${sanitizer[@]}" "$suite"
else
    skip "compute-sanitizer" "it is not on the PATH"
fi

if python_has "import numpy, pytest, torch"; then
    step "tool tests and PyTorch's replay" env STATEDICT_BUILD_DIR="$build" "$python" -m pytest -q \
        -k real "$root"/tests/python/{device,replica}
else
    skip "tool tests and PyTorch's replay" "$python lacks numpy, pytest or torch"
fi

if python_has "import safetensors, torch; assert torch.cuda.is_available()"; then
    step "benchmark" "$python" "$root/tests/gpu/bench_gpu.py" "$build/tests/gpu/bench_gpu_real" "$@"
else
    step "benchmark of comparing, in seconds" "$build/tests/gpu/bench_gpu_real" compare 1000000000
    skip "benchmark of loading" "$python lacks safetensors, or a torch that can use the GPU"
fi

printf '%s\n' "== Summary" "${outcomes[@]}"
exit $failed
