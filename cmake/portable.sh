#!/usr/bin/env bash
# Builds the packages that run on any Linux with glibc 2.28 or later. It is a part of ./run.
# shellcheck disable=SC2154  # the variables are those of ./run

tool_chain=$cache/portable/tools
libraries=$cache/portable/libraries

# The libraries lie apart from the tools, so that only those that we ask for can be linked.
need_tool_chain() {
    local conda platform=linux-64
    [[ $(uname -m) != aarch64 ]] || platform=linux-aarch64
    conda=$(command -v micromamba || command -v mamba || command -v conda) || {
        say "this needs micromamba, mamba or conda, for conda-forge's compiler and libraries"
        exit 2
    }
    local create=("$conda" create --yes --quiet --override-channels --channel conda-forge --prefix)
    [[ -e $tool_chain/bin/patchelf ]] || {
        say "installing a compiler for glibc 2.28, and CUDA 12, into $tool_chain"
        quietly "${create[@]}" "$tool_chain" "gcc_$platform=13" "gxx_$platform=13" \
            "sysroot_$platform=2.28" cmake ninja pkg-config patchelf python=3.11 pip wheel \
            cuda-version=12.9 cuda-nvcc cuda-cudart-static libcublas-dev
    }
    [[ -e $libraries/lib/pkgconfig/check.pc ]] ||
        quietly "${create[@]}" "$libraries" libzip zlib libdeflate jansson openssl pcre2 zstd \
            bzip2 liblzma-devel check
    local compiler
    compiler=$tool_chain/bin/$(uname -m)-conda-linux-gnu
    unset CFLAGS CXXFLAGS
    export PATH=$tool_chain/bin:$PATH CC=$compiler-gcc CXX=$compiler-g++ CUDAHOSTCXX=$compiler-g++ \
        CUDACXX=$tool_chain/bin/nvcc CUDAToolkit_ROOT=$tool_chain CMAKE_PREFIX_PATH=$libraries \
        PKG_CONFIG_LIBDIR=$libraries/lib/pkgconfig LDFLAGS=-Wl,-rpath,$libraries/lib
    portable_options=(-DSTATEDICT_PORTABLE=ON -DSTATEDICT_CUDA=ON -DSTATEDICT_MPI=OFF)
}

build_wheel() {
    need_tool_chain
    local folder=${1:-$root/dist} plain
    mkdir -p "$folder"
    say "building the wheel"
    CMAKE_ARGS="${portable_options[*]} ${STATEDICT_CMAKE_ARGS:-}" quietly python -m pip wheel \
        "$root" --wheel-dir "$folder" "--config-settings=build-dir=$build-wheel"
    plain=$(echo "$folder"/statedict-*-linux_*.whl)
    echo "$folder/$(python -m wheel tags --remove --platform-tag "manylinux_2_28_$(uname -m)" \
        "$plain")"
}

build_gpu_kit() {
    need_tool_chain
    local folder=${1:-$root/dist} build=$build-kit
    mkdir -p "$folder"
    say "building the GPU kit"
    configure "${portable_options[@]}" -DSTATEDICT_TESTS=ON "-DPython_EXECUTABLE=$tool_chain/bin/python"
    compile --target tools/all
    compile --target gpu_kit
    # A GPU node that has PyTorch seldom has pytest, which is pure Python.
    quietly python -m pip install --no-compile --target "$build/gpu-kit/pytest" "pytest>=8,<9" \
        exceptiongroup tomli --platform any --python-version 3.9 --only-binary :all:
    tar --create --gzip --owner 0 --group 0 --file "$folder/gpu-kit.tar.gz" -C "$build" gpu-kit
    echo "$folder/gpu-kit.tar.gz"
}
