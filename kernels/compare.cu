/* Comparing two tensors, and the checksum of some bytes. A thread keeps its own tally and
 * reports it once, so equal tensors cost nothing but their loads. */
#include "grid.cuh"

using Chunk = ulonglong2;

/* Chunks that a thread loads from each side before it looks at any, to keep the memory busy. */
constexpr unsigned CHUNKS_IN_FLIGHT = 4;

static __device__ __forceinline__ unsigned long long *atomic(uint64_t *field)
{
    return reinterpret_cast<unsigned long long *>(field);
}

static __device__ __forceinline__ void report(const sd_device_tally &own, sd_device_tally *tallies)
{
    sd_device_tally *shared = &tallies[blockIdx.x % SD_TALLIES];
    if (own.tolerated > 0)
        atomicAdd(atomic(&shared->tolerated), own.tolerated);
    if (own.nonfinite > 0)
        atomicAdd(atomic(&shared->nonfinite), own.nonfinite);
    if (own.count == 0)
        return;
    atomicAdd(atomic(&shared->count), own.count);
    atomicMax(atomic(&shared->first_key), own.first_key);
    atomicMax(atomic(&shared->abs_key), own.abs_key);
    atomicMax(atomic(&shared->rel_key), own.rel_key);
}

/* Any strides, signs and alignment. */
static __global__ void compare_elements(const __grid_constant__ sd_comparison_job job)
{
    sd_device_tally own = {};
    for (uint64_t i = thread_index(); i < job.count; i += thread_count())
        sd_compare_element(&job, i, &own);
    report(own, job.tallies);
}

static __device__ __forceinline__ uint64_t scalar_at(Chunk chunk, size_t offset, size_t width)
{
    return (offset < 8 ? chunk.x : chunk.y) >> (8 * (offset % 8)) & sd_scalar_mask(width);
}

static __device__ __forceinline__ sd_element element_at(const sd_element_rule &rule, Chunk chunk,
                                                        size_t offset)
{
    size_t width = sd_scalar_width(rule.scalar);
    return {scalar_at(chunk, offset, width),
            rule.kind == SD_ELEMENT_COMPLEX ? scalar_at(chunk, offset + width, width) : 0};
}

/* Flat operands that are aligned to chunks. The commonest dtypes get a kernel of their own, in
 * which the decoding is settled at compile time; SD_DTYPE_NONE serves the rest. */
template <sd_dtype REAL>
static __global__ void compare_chunks(const __grid_constant__ sd_comparison_job job)
{
    sd_element_rule rule = job.rule;
    if (REAL != SD_DTYPE_NONE) {
        rule.kind = SD_ELEMENT_REAL;
        rule.scalar = REAL;
    }
    const auto *a = static_cast<const Chunk *>(job.a.data);
    const auto *b = static_cast<const Chunk *>(job.b.data);
    const size_t size = sd_element_size(&rule);
    const size_t per_chunk = sizeof(Chunk) / size;
    const uint64_t chunks = job.count / per_chunk;
    const uint64_t tile = uint64_t{CHUNKS_IN_FLIGHT} * BLOCK_THREADS;
    sd_device_tally own = {};
    for (uint64_t first = blockIdx.x * tile + threadIdx.x; first < chunks;
         first += gridDim.x * tile) {
        uint64_t different = 0;
        for (unsigned k = 0; k < CHUNKS_IN_FLIGHT; k++) {
            /* Past the end it loads the first again, since a branch would hold up the loads. */
            uint64_t at = first + uint64_t{k} * BLOCK_THREADS;
            Chunk x = __ldg(&a[at < chunks ? at : first]);
            Chunk y = __ldg(&b[at < chunks ? at : first]);
            different |= (x.x ^ y.x) | (x.y ^ y.y);
        }
        for (uint64_t at = first; different && at < chunks && at < first + tile;
             at += BLOCK_THREADS) {
            Chunk x = __ldg(&a[at]);
            Chunk y = __ldg(&b[at]);
            for (size_t i = 0; i < per_chunk; i++)
                sd_tally_element(&rule, element_at(rule, x, i * size),
                                 element_at(rule, y, i * size), at * per_chunk + i, &own);
        }
    }
    uint64_t odd = chunks * per_chunk + thread_index();
    if (odd < job.count)
        sd_tally_element(&rule, sd_load_element(&rule, &job.a, odd),
                         sd_load_element(&rule, &job.b, odd), odd, &own);
    report(own, job.tallies);
}

static bool is_aligned(const sd_operand &operand)
{
    return reinterpret_cast<uintptr_t>(operand.data) % sizeof(Chunk) == 0;
}

cudaError_t sd_cuda_compare(cudaStream_t stream, const sd_comparison_job *job)
{
    if (!sd_comparison_is_flat(job) || !is_aligned(job->a) || !is_aligned(job->b))
        return start(stream, job->count, compare_elements, *job);
    uint64_t threads = job->count * sd_element_size(&job->rule) / sizeof(Chunk) / CHUNKS_IN_FLIGHT;
    switch (job->rule.kind == SD_ELEMENT_REAL ? job->rule.scalar : SD_DTYPE_NONE) {
    case SD_FLOAT32:
        return start(stream, threads, compare_chunks<SD_FLOAT32>, *job);
    case SD_FLOAT16:
        return start(stream, threads, compare_chunks<SD_FLOAT16>, *job);
    case SD_BFLOAT16:
        return start(stream, threads, compare_chunks<SD_BFLOAT16>, *job);
    default:
        return start(stream, threads, compare_chunks<SD_DTYPE_NONE>, *job);
    }
}

static __global__ void checksum(const void *data, size_t size, uint64_t *sum)
{
    uint64_t own = 0;
    for (uint64_t i = thread_index(); i < sd_checksum_items(size); i += thread_count())
        own += sd_checksum_item(data, size, i);
    atomicAdd(atomic(sum), own);
}

cudaError_t sd_cuda_checksum(cudaStream_t stream, const void *data, size_t size, uint64_t *sum)
{
    /* All threads add to one number, so there are fewer of them. */
    const uint64_t items_per_thread = 64;
    return start(stream, sd_checksum_items(size) / items_per_thread, checksum, data, size, sum);
}
