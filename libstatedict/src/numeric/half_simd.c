/* The vector paths. Overflows are counted in 32-bit lanes, which is ample for a block. */
#include "numeric/half.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,f16c")))

AVX2 static __m256i load_floats(const void *input, size_t index)
{
    return _mm256_loadu_si256((const void *)((const char *)input + 4 * index));
}

AVX2 static __m128i load_halves(const void *input, size_t index)
{
    return _mm_loadu_si128((const void *)((const char *)input + 2 * index));
}

AVX2 static __m256i above(__m256i bits, int limit)
{
    return _mm256_cmpgt_epi32(_mm256_and_si256(bits, _mm256_set1_epi32(INT32_MAX)),
                              _mm256_set1_epi32(limit));
}

/* A lane that compares true holds -1. */
AVX2 static __m256i count_overflows(__m256i counts, __m256i bits, int limit)
{
    return _mm256_sub_epi32(
        counts, _mm256_andnot_si256(above(bits, SD_FLOAT32_INFINITY - 1), above(bits, limit - 1)));
}

AVX2 static size_t sum(__m256i counts)
{
    uint32_t lanes[8];
    _mm256_storeu_si256((void *)lanes, counts);
    size_t total = 0;
    for (size_t i = 0; i < 8; i++)
        total += lanes[i];
    return total;
}

AVX2 static size_t to_float16(const void *input, void *output, size_t count)
{
    __m256i overflows = _mm256_setzero_si256();
    for (size_t i = 0; i < count; i += 8) {
        __m256i bits = load_floats(input, i);
        overflows = count_overflows(overflows, bits, SD_FLOAT16_LIMIT);
        _mm_storeu_si128((void *)((char *)output + 2 * i),
                         _mm256_cvtps_ph(_mm256_castsi256_ps(bits), _MM_FROUND_TO_NEAREST_INT));
    }
    return sum(overflows);
}

AVX2 static __m256i round_to_bfloat16(__m256i bits)
{
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(bits, odd), _mm256_set1_epi32(0x7FFF));
    return _mm256_srli_epi32(_mm256_or_si256(rounded, above(bits, SD_FLOAT32_INFINITY)), 16);
}

AVX2 static size_t to_bfloat16(const void *input, void *output, size_t count)
{
    __m256i overflows = _mm256_setzero_si256();
    for (size_t i = 0; i < count; i += 16) {
        __m256i low = load_floats(input, i);
        __m256i high = load_floats(input, i + 8);
        overflows = count_overflows(overflows, low, SD_BFLOAT16_LIMIT);
        overflows = count_overflows(overflows, high, SD_BFLOAT16_LIMIT);
        /* Packing works within each half of a register, so the middle quarters change places. */
        __m256i packed = _mm256_packus_epi32(round_to_bfloat16(low), round_to_bfloat16(high));
        _mm256_storeu_si256((void *)((char *)output + 2 * i),
                            _mm256_permute4x64_epi64(packed, 0xD8));
    }
    return sum(overflows);
}

AVX2 static size_t from_float16(const void *input, void *output, size_t count)
{
    for (size_t i = 0; i < count; i += 8)
        _mm256_storeu_si256((void *)((char *)output + 4 * i),
                            _mm256_castps_si256(_mm256_cvtph_ps(load_halves(input, i))));
    return 0;
}

AVX2 static size_t from_bfloat16(const void *input, void *output, size_t count)
{
    for (size_t i = 0; i < count; i += 8)
        _mm256_storeu_si256((void *)((char *)output + 4 * i),
                            _mm256_slli_epi32(_mm256_cvtepu16_epi32(load_halves(input, i)), 16));
    return 0;
}

const sd_float_path *sd_fastest_floats(void)
{
    static const sd_float_path avx2 = {
        "avx2", 16, to_float16, to_bfloat16, from_float16, from_bfloat16,
    };
    /* Older compilers cannot name F16C to __builtin_cpu_supports(). In a virtual machine, asking
     * the CPU takes longer than casting a small tensor. */
    static const sd_float_path *_Atomic fastest;
    if (!fastest) {
        unsigned unused;
        unsigned features = 0;
        __get_cpuid(1, &unused, &unused, &features, &unused);
        fastest =
            __builtin_cpu_supports("avx2") && features & bit_F16C ? &avx2 : &sd_portable_floats;
    }
    return fastest;
}

#elif defined(__aarch64__)

#include <arm_neon.h>

static uint32x4_t load_floats(const void *input, size_t index)
{
    return vreinterpretq_u32_u8(vld1q_u8((const uint8_t *)input + 4 * index));
}

static uint16x4_t load_halves(const void *input, size_t index)
{
    return vreinterpret_u16_u8(vld1_u8((const uint8_t *)input + 2 * index));
}

static void store_floats(void *output, size_t index, uint32x4_t bits)
{
    vst1q_u8((uint8_t *)output + 4 * index, vreinterpretq_u8_u32(bits));
}

static void store_halves(void *output, size_t index, uint16x4_t bits)
{
    vst1_u8((uint8_t *)output + 2 * index, vreinterpret_u8_u16(bits));
}

static uint32x4_t above(uint32x4_t bits, uint32_t limit)
{
    return vcgtq_u32(vandq_u32(bits, vdupq_n_u32(INT32_MAX)), vdupq_n_u32(limit));
}

/* A lane that compares true holds -1. */
static uint32x4_t count_overflows(uint32x4_t counts, uint32x4_t bits, uint32_t limit)
{
    return vsubq_u32(counts,
                     vbicq_u32(above(bits, limit - 1), above(bits, SD_FLOAT32_INFINITY - 1)));
}

static size_t to_float16(const void *input, void *output, size_t count)
{
    uint32x4_t overflows = vdupq_n_u32(0);
    for (size_t i = 0; i < count; i += 4) {
        uint32x4_t bits = load_floats(input, i);
        overflows = count_overflows(overflows, bits, SD_FLOAT16_LIMIT);
        store_halves(output, i, vreinterpret_u16_f16(vcvt_f16_f32(vreinterpretq_f32_u32(bits))));
    }
    return vaddlvq_u32(overflows);
}

static size_t to_bfloat16(const void *input, void *output, size_t count)
{
    uint32x4_t overflows = vdupq_n_u32(0);
    for (size_t i = 0; i < count; i += 4) {
        uint32x4_t bits = load_floats(input, i);
        overflows = count_overflows(overflows, bits, SD_BFLOAT16_LIMIT);
        uint32x4_t odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));
        uint32x4_t rounded = vaddq_u32(vaddq_u32(bits, odd), vdupq_n_u32(0x7FFF));
        store_halves(output, i,
                     vshrn_n_u32(vorrq_u32(rounded, above(bits, SD_FLOAT32_INFINITY)), 16));
    }
    return vaddlvq_u32(overflows);
}

static size_t from_float16(const void *input, void *output, size_t count)
{
    for (size_t i = 0; i < count; i += 4) {
        float16x4_t halves = vreinterpret_f16_u16(load_halves(input, i));
        store_floats(output, i, vreinterpretq_u32_f32(vcvt_f32_f16(halves)));
    }
    return 0;
}

static size_t from_bfloat16(const void *input, void *output, size_t count)
{
    for (size_t i = 0; i < count; i += 4)
        store_floats(output, i, vshll_n_u16(load_halves(input, i), 16));
    return 0;
}

/* Every AArch64 CPU that runs Linux has NEON. */
const sd_float_path *sd_fastest_floats(void)
{
    static const sd_float_path neon = {
        "neon", 4, to_float16, to_bfloat16, from_float16, from_bfloat16,
    };
    return &neon;
}

#else

const sd_float_path *sd_fastest_floats(void)
{
    return &sd_portable_floats;
}

#endif
