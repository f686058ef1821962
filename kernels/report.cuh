/* A block's results are reduced within each warp and then across them, so that only its first
 * thread touches global memory. Every thread of the block must call these, once. */
#ifndef SD_KERNELS_REPORT_CUH
#define SD_KERNELS_REPORT_CUH

#include "grid.cuh"

#include <cub/block/block_reduce.cuh>

struct Merge {
    __device__ __forceinline__ sd_device_tally operator()(sd_device_tally a,
                                                          const sd_device_tally &b) const
    {
        sd_device_tally_merge(&a, &b);
        return a;
    }

    __device__ __forceinline__ uint64_t operator()(uint64_t a, uint64_t b) const
    {
        return a + b;
    }
};

/* The result is right in the first thread alone. */
template <typename Value> static __device__ __forceinline__ Value reduce(Value own)
{
    using Reducer = cub::BlockReduce<Value, BLOCK_THREADS>;
    __shared__ typename Reducer::TempStorage storage;
    return Reducer(storage).Reduce(own, Merge{});
}

static __device__ __forceinline__ unsigned long long *atomic(uint64_t *field)
{
    return reinterpret_cast<unsigned long long *>(field);
}

static __device__ __forceinline__ void report(uint64_t own, uint64_t *sum)
{
    uint64_t block = reduce(own);
    if (threadIdx.x == 0)
        atomicAdd(atomic(sum), block);
}

static __device__ __forceinline__ void report(const sd_device_tally &own, sd_device_tally *shared)
{
    sd_device_tally block = reduce(own);
    if (threadIdx.x != 0)
        return;
    atomicAdd(&shared->distance.gaps, block.distance.gaps);
    atomicAdd(&shared->distance.aa, block.distance.aa);
    atomicAdd(&shared->distance.bb, block.distance.bb);
    atomicAdd(&shared->distance.ab, block.distance.ab);
    if (block.tolerated > 0)
        atomicAdd(atomic(&shared->tolerated), block.tolerated);
    if (block.count == 0)
        return;
    atomicAdd(atomic(&shared->nonfinite), block.nonfinite);
    atomicAdd(atomic(&shared->count), block.count);
    atomicMax(atomic(&shared->first_key), block.first_key);
    atomicMax(atomic(&shared->abs_key), block.abs_key);
    atomicMax(atomic(&shared->rel_key), block.rel_key);
}

#endif
