/* How all kernels divide their items: each thread takes every thread_count()-th. Threads meet
 * only in cub::BlockReduce, so the tests can run them one after another on the host. */
#ifndef SD_KERNELS_GRID_CUH
#define SD_KERNELS_GRID_CUH

#include "launch.h"

#include <cuda_runtime.h>

/* Enough blocks to fill the largest GPU several times, and few enough that what each thread does
 * once costs little. */
constexpr unsigned BLOCK_THREADS = 256;
constexpr unsigned MAX_BLOCKS = 4096;

static __device__ __forceinline__ uint64_t thread_index()
{
    return uint64_t{blockIdx.x} * BLOCK_THREADS + threadIdx.x;
}

static __device__ __forceinline__ uint64_t thread_count()
{
    return uint64_t{gridDim.x} * BLOCK_THREADS;
}

/* Unlike <<<...>>>, this returns the launch's own error, and is plain C++. */
template <typename... Parameters, typename... Arguments>
static cudaError_t start(cudaStream_t stream, uint64_t threads, void (*kernel)(Parameters...),
                         Arguments... arguments)
{
    uint64_t blocks = threads > 0 ? (threads - 1) / BLOCK_THREADS + 1 : 1;
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(blocks < MAX_BLOCKS ? static_cast<unsigned>(blocks) : MAX_BLOCKS);
    config.blockDim = dim3(BLOCK_THREADS);
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

#endif
