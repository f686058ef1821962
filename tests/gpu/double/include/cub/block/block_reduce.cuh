/* A test double of CUB's reduction. A block's threads run one after another with thread 0 last, so
 * that one gets the whole. The others get garbage, as they may on a GPU. */
#ifndef SD_DOUBLE_CUB_BLOCK_REDUCE_CUH
#define SD_DOUBLE_CUB_BLOCK_REDUCE_CUH

#include <cuda_runtime.h>

#include <cstring>

namespace cub
{

template <typename Value, unsigned THREADS> class BlockReduce
{
  public:
    struct TempStorage {
        Value sum;
        unsigned arrived;
    };

    explicit BlockReduce(TempStorage &shared) : storage(shared)
    {
    }

    template <typename Operator> Value Reduce(Value own, Operator merge)
    {
        if (storage.arrived + threadIdx.x + 1 != THREADS)
            double_refuse("not every thread of a block takes part in a reduction, or not once");
        storage.sum = storage.arrived ? merge(own, storage.sum) : own;
        storage.arrived = (storage.arrived + 1) % THREADS;
        memset(&own, 0x55, sizeof own);
        return threadIdx.x == 0 ? storage.sum : own;
    }

  private:
    TempStorage &storage;
};

} // namespace cub

#endif
