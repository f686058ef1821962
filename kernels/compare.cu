/* Comparing two tensors. Most GPUs are slow in float64, so the common dtypes are screened in
 * float32 as numeric/screen.h describes, and only the few unclear pairs get the exact rule. */
#include "report.cuh"

#include <cfloat>
#include <cuda_fp16.h>

using Chunk = ulonglong2;

/* Chunks that a thread loads from each side before it looks at any, to keep the memory busy. They
 * are its tile, which has at most 32 floats. */
constexpr unsigned CHUNKS_IN_FLIGHT = 4;

/* Wider than any error of rounding to float; FLT_MIN covers the errors of underflow. */
constexpr float MARGIN = 1e-6F;

/* Any dtype, strides, signs and alignment. */
static __global__ void compare_elements(const __grid_constant__ sd_comparison_job job)
{
    sd_device_tally own = {};
    for (uint64_t i = thread_index(); i < job.count; i += thread_count())
        sd_compare_element(&job, i, &own);
    report(own, job.tally);
}

template <sd_dtype REAL> struct Tile {
    static constexpr unsigned BITS = REAL == SD_FLOAT32 ? 32 : 16;
    static constexpr unsigned PER_CHUNK = 128 / BITS;
    static constexpr unsigned SIZE = CHUNKS_IN_FLIGHT * PER_CHUNK;

    Chunk chunks[CHUNKS_IN_FLIGHT];

    /* Each loop over i is unrolled, so the chunks stay in registers. */
    __device__ __forceinline__ uint32_t bits(unsigned i) const
    {
        const Chunk &chunk = chunks[i / PER_CHUNK];
        unsigned shift = i % PER_CHUNK * BITS;
        auto word = static_cast<uint32_t>((shift < 64 ? chunk.x : chunk.y) >> shift % 64);
        return BITS == 32 ? word : word & 0xFFFF;
    }

    __device__ __forceinline__ float value(unsigned i) const
    {
        if (REAL == SD_FLOAT16)
            return __half2float(__ushort_as_half(static_cast<unsigned short>(bits(i))));
        return sd_float_from_bits(bits(i) << (32 - BITS));
    }

    /* first is the index of its first chunk. */
    static __device__ __forceinline__ uint64_t index(uint64_t first, unsigned i)
    {
        return (first + uint64_t{i / PER_CHUNK} * BLOCK_THREADS) * PER_CHUNK + i % PER_CHUNK;
    }
};

struct Sums {
    float gaps;
    float aa;
    float bb;
    float ab;
};

/* What a thread knows of the maxima and the tolerance, as floats. */
struct Screen {
    float max_abs;
    float max_rel;
    float atol;
    float rtol;
};

static __device__ __forceinline__ float just_below(uint64_t key)
{
    return static_cast<float>(fmin(sd_key_magnitude(key), double{FLT_MAX})) * (1 - MARGIN) -
           FLT_MIN;
}

/* Counts the clear pairs, and returns a bit for each of the others. No comparison with a NaN holds,
 * so a pair that is not finite is unclear. */
template <sd_dtype REAL, bool TOLERATE>
static __device__ __forceinline__ uint32_t screen_tile(const Tile<REAL> &a, const Tile<REAL> &b,
                                                       const Screen &screen, Sums &sums,
                                                       sd_device_tally &own)
{
    uint32_t differing = 0;
    uint32_t counted = 0;
    uint32_t tolerated = 0;
#pragma unroll
    for (unsigned i = 0; i < Tile<REAL>::SIZE; i++) {
        float x = a.value(i);
        float y = b.value(i);
        float gap = fabsf(x - y);
        float size = fabsf(y);
        sums = {fmaf(gap, gap, sums.gaps), fmaf(x, x, sums.aa), fmaf(y, y, sums.bb),
                fmaf(x, y, sums.ab)};
        bool counts =
            gap < screen.max_abs && (gap < fmaf(screen.max_rel, size, -FLT_MIN) || size == 0);
        if (TOLERATE) {
            float bound = fmaf(screen.rtol, size, screen.atol);
            counts = counts && gap > fmaf(bound, 1 + MARGIN, FLT_MIN);
            tolerated |= uint32_t{gap < fmaf(bound, 1 - MARGIN, -FLT_MIN)} << i;
        }
        differing |= uint32_t{a.bits(i) != b.bits(i)} << i;
        counted |= uint32_t{counts} << i;
    }
    own.count += static_cast<unsigned>(__popc(differing & counted));
    own.tolerated += static_cast<unsigned>(__popc(differing & tolerated));
    return differing & ~(counted | tolerated);
}

template <sd_dtype REAL> static __device__ __forceinline__ Sums sum_equal_tile(const Tile<REAL> &b)
{
    float squares = 0;
#pragma unroll
    for (unsigned i = 0; i < Tile<REAL>::SIZE; i++)
        squares = fmaf(b.value(i), b.value(i), squares);
    return {0, squares, squares, squares};
}

/* False for the sum of squares of numbers that are not all 0, if a float may not have held it. */
static __device__ __forceinline__ bool is_sound(float squares, uint64_t any_bits)
{
    return any_bits == 0 || (squares > 1e-30F && squares < 1e38F);
}

/* Flat operands that are aligned to chunks. */
template <sd_dtype REAL, bool TOLERATE>
static __global__ void compare_floats(const __grid_constant__ sd_comparison_job job)
{
    using Own = Tile<REAL>;
    const sd_element_rule rule = {SD_ELEMENT_REAL, REAL, TOLERATE, job.rule.rtol, job.rule.atol};
    const uint64_t block_chunks = uint64_t{CHUNKS_IN_FLIGHT} * BLOCK_THREADS;
    const uint64_t chunks = job.count / Own::PER_CHUNK / block_chunks * block_chunks;
    auto element = [](const sd_operand &operand, uint64_t i) {
        return sd_element{sd_scalar_load(operand.data, i, Own::BITS / 8), 0};
    };
    sd_device_tally own = {};
    Screen screen = {-1, -1, static_cast<float>(rule.atol), static_cast<float>(rule.rtol)};
    for (uint64_t first = blockIdx.x * block_chunks + threadIdx.x; first < chunks;
         first += gridDim.x * block_chunks) {
        Own a;
        Own b;
        uint64_t in_a = 0;
        uint64_t in_b = 0;
        uint64_t different = 0;
#pragma unroll
        for (unsigned k = 0; k < CHUNKS_IN_FLIGHT; k++) {
            uint64_t at = first + uint64_t{k} * BLOCK_THREADS;
            Chunk x = a.chunks[k] = __ldg(static_cast<const Chunk *>(job.a.data) + at);
            Chunk y = b.chunks[k] = __ldg(static_cast<const Chunk *>(job.b.data) + at);
            in_a |= x.x | x.y;
            in_b |= y.x | y.y;
            different |= (x.x ^ y.x) | (x.y ^ y.y);
        }
        Sums sums = {};
        uint32_t unclear = 0;
        if (different)
            unclear = screen_tile<REAL, TOLERATE>(a, b, screen, sums, own);
        else
            sums = sum_equal_tile(b);
        if (unclear) {
            for (; unclear; unclear &= unclear - 1) {
                uint64_t i =
                    Own::index(first, static_cast<unsigned>(__popc(~unclear & (unclear - 1))));
                sd_tally_element(&rule, element(job.a, i), element(job.b, i), i, &own);
            }
            screen.max_abs = just_below(own.abs_key);
            screen.max_rel = just_below(own.rel_key);
        }
        if (is_sound(sums.gaps, different) && is_sound(sums.aa, in_a) && is_sound(sums.bb, in_b)) {
            own.distance = {own.distance.gaps + sums.gaps, own.distance.aa + sums.aa,
                            own.distance.bb + sums.bb, own.distance.ab + sums.ab};
        } else {
#pragma unroll 1
            for (unsigned k = 0; k < Own::SIZE; k++)
                sd_measure_element(&rule, element(job.a, Own::index(first, k)),
                                   element(job.b, Own::index(first, k)), &own.distance);
        }
    }
    for (uint64_t i = chunks * Own::PER_CHUNK + thread_index(); i < job.count;
         i += thread_count()) {
        sd_tally_element(&rule, element(job.a, i), element(job.b, i), i, &own);
        sd_measure_element(&rule, element(job.a, i), element(job.b, i), &own.distance);
    }
    report(own, job.tally);
}

/* A thread's first tile sets its maxima the slow way, so it gets several if the GPU stays full. */
template <sd_dtype REAL>
static cudaError_t start_floats(cudaStream_t stream, const sd_comparison_job *job)
{
    const uint64_t tiles = job->count / Tile<REAL>::SIZE;
    const uint64_t enough = uint64_t{MAX_BLOCKS} / 8 * BLOCK_THREADS;
    return start(stream, tiles < enough ? tiles : enough + (tiles - enough) / 64,
                 job->rule.tolerate ? compare_floats<REAL, true> : compare_floats<REAL, false>,
                 *job);
}

static bool is_aligned(const sd_operand &operand)
{
    return reinterpret_cast<uintptr_t>(operand.data) % sizeof(Chunk) == 0;
}

cudaError_t sd_cuda_compare(cudaStream_t stream, const sd_comparison_job *job)
{
    const sd_element_rule &rule = job->rule;
    bool is_plain = sd_comparison_is_flat(job) && is_aligned(job->a) && is_aligned(job->b) &&
                    rule.kind == SD_ELEMENT_REAL && sd_suits_floats(rule.atol) &&
                    sd_suits_floats(rule.rtol);
    switch (is_plain ? rule.scalar : SD_DTYPE_NONE) {
    case SD_FLOAT32:
        return start_floats<SD_FLOAT32>(stream, job);
    case SD_FLOAT16:
        return start_floats<SD_FLOAT16>(stream, job);
    case SD_BFLOAT16:
        return start_floats<SD_BFLOAT16>(stream, job);
    default:
        return start(stream, job->count / 8, compare_elements, *job);
    }
}
