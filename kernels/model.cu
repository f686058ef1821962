/* A kernel for each function in device/kernels.h. */
#include "grid.cuh"

#define DEFINE_KERNEL(name)                                                   \
    static __global__ void name##_kernel(sd_##name##_args args, size_t items) \
    {                                                                         \
        for (uint64_t i = thread_index(); i < items; i += thread_count())     \
            sd_##name(&args, i);                                              \
    }

SD_EACH_KERNEL(DEFINE_KERNEL)

#define START_KERNEL(name) \
    case SD_KERNEL_##name: \
        return start(stream, launch->items, name##_kernel, launch->args.name, launch->items);

cudaError_t sd_cuda_launch(cudaStream_t stream, const sd_launch *launch)
{
    switch (launch->kernel) {
        SD_EACH_KERNEL(START_KERNEL)
    }
    return cudaErrorInvalidValue;
}
