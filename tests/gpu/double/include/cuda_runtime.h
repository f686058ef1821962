/* Lets a plain C++ compiler build the kernels. A launch runs its threads one after another, last
 * first, so that nothing can lean on their order. */
#ifndef SD_DOUBLE_CUDA_RUNTIME_H
#define SD_DOUBLE_CUDA_RUNTIME_H

#include <cuda_runtime_api.h>

#include <cstdint>

#define __global__
#define __device__
#define __shared__ static
#define __popc __builtin_popcount
#define __grid_constant__
#define __forceinline__ inline

struct dim3 {
    unsigned x;
    constexpr dim3(unsigned size = 1) : x(size)
    {
    }
};

struct cudaLaunchConfig_t {
    dim3 gridDim;
    dim3 blockDim;
    cudaStream_t stream;
};

struct alignas(16) ulonglong2 {
    unsigned long long x;
    unsigned long long y;
};

/* Only one kernel runs at a time. */
static dim3 gridDim;
static dim3 blockIdx;
static dim3 threadIdx;

static inline ulonglong2 __ldg(const ulonglong2 *address)
{
    if (reinterpret_cast<uintptr_t>(address) % sizeof *address != 0)
        double_refuse("a kernel loads from a misaligned address");
    return *address;
}

static inline void atomicAdd(double *address, double value)
{
    double_note_atomic();
    *address += value;
}

static inline void atomicAdd(unsigned long long *address, unsigned long long value)
{
    double_note_atomic();
    *address += value;
}

static inline void atomicMax(unsigned long long *address, unsigned long long value)
{
    double_note_atomic();
    *address = value > *address ? value : *address;
}

template <typename... Parameters, typename... Arguments>
static cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config,
                                      void (*kernel)(Parameters...), Arguments... arguments)
{
    static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel's parameters must fit in 4 KB");
    dim3 blocks = config->gridDim;
    dim3 threads = config->blockDim;
    if (blocks.x == 0 || blocks.x > INT32_MAX || threads.x == 0 || threads.x > 1024)
        double_refuse("a launch has %u blocks of %u threads", blocks.x, threads.x);
    auto grid = [=] {
        gridDim = blocks;
        for (blockIdx = blocks; blockIdx.x-- > 0;) {
            for (threadIdx = threads; threadIdx.x-- > 0;)
                kernel(arguments...);
        }
    };
    using Grid = decltype(grid);
    return double_launch(
        config->stream, [](void *closure) { (*static_cast<Grid *>(closure))(); },
        [](void *closure) { delete static_cast<Grid *>(closure); }, new Grid(grid));
}

#endif
