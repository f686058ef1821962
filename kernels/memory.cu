/* The checksum of some bytes, and the sweep over memory. */
#include "report.cuh"

/* So that a block's report costs little beside its work. */
constexpr uint64_t WORDS_PER_THREAD = 16;

static __global__ void checksum(const void *data, size_t size, uint64_t *sum)
{
    uint64_t own = 0;
    for (uint64_t i = thread_index(); i < sd_checksum_items(size); i += thread_count())
        own += sd_checksum_item(data, size, i);
    report(own, sum);
}

cudaError_t sd_cuda_checksum(cudaStream_t stream, const void *data, size_t size, uint64_t *sum)
{
    return start(stream, sd_checksum_items(size) / WORDS_PER_THREAD, checksum, data, size, sum);
}

static __global__ void sweep(const __grid_constant__ sd_sweep_job job)
{
    sd_device_tally own = {};
    for (uint64_t i = thread_index(); i < job.count; i += thread_count())
        sd_sweep_word(&job, i, &own);
    if (job.tally)
        report(own, job.tally);
}

cudaError_t sd_cuda_sweep(cudaStream_t stream, const sd_sweep_job *job)
{
    return start(stream, job->count / WORDS_PER_THREAD, sweep, *job);
}
