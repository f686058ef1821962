#include "numeric/screen.h"

#include "numeric/decode.h"

#ifdef __x86_64__

#include <float.h>
#include <immintrin.h>

/* Wider than any error of rounding to float; FLT_MIN covers the errors of underflow. */
static const float MARGIN = 1e-6F;

#define AVX2 __attribute__((target("avx2")))
#define IS(a, relation, b) _mm256_cmp_ps(a, b, _CMP_##relation##_OQ)

AVX2 static __m256 just_below(double number)
{
    return _mm256_set1_ps((float)(number < FLT_MAX ? number : FLT_MAX) * (1 - MARGIN) - FLT_MIN);
}

AVX2 static uint64_t sum_of(__m256i counters)
{
    int32_t lanes[8];
    _mm256_storeu_si256((void *)lanes, counters);
    int32_t sum = 0;
    for (size_t i = 0; i < 8; i++)
        sum += lanes[i];
    return (uint64_t)sum;
}

__attribute__((always_inline)) AVX2 static inline size_t screen(sd_tally *tally, const char *a,
                                                                const char *b, size_t count,
                                                                const sd_tolerance *tolerance,
                                                                uint16_t *unclear)
{
    __m256 sign = _mm256_set1_ps(-0.0F);
    __m256 max_abs = just_below(tally->max_abs);
    __m256 max_rel = just_below(tally->max_rel);
    __m256i counted = _mm256_setzero_si256();
    __m256i tolerated = _mm256_setzero_si256();
    size_t found = 0;
    for (size_t i = 0; i < count; i += 8) {
        __m256 x = _mm256_loadu_ps((const void *)(a + i * sizeof(float)));
        __m256 y = _mm256_loadu_ps((const void *)(b + i * sizeof(float)));
        __m256 gap = _mm256_andnot_ps(sign, x - y);
        __m256 size = _mm256_andnot_ps(sign, y);
        __m256i same = _mm256_cmpeq_epi32((__m256i)x, (__m256i)y);
        /* No comparison with a NaN holds, so a pair that is not finite is unclear. */
        __m256i counts =
            (__m256i)IS(gap, LT, max_abs) &
            ((__m256i)IS(gap, LT, max_rel * size - FLT_MIN) | (__m256i)IS(size, EQ, sign)) & ~same;
        __m256i clear = same & (__m256i)IS(x, EQ, x);
        if (tolerance) {
            __m256 bound = (float)tolerance->atol + (float)tolerance->rtol * size;
            __m256i within = (__m256i)IS(gap, LT, bound * (1 - MARGIN) - FLT_MIN) & ~same;
            counts &= (__m256i)IS(gap, GT, bound * (1 + MARGIN) + FLT_MIN);
            tolerated = _mm256_sub_epi32(tolerated, within);
            clear |= within;
        }
        counted = _mm256_sub_epi32(counted, counts);
        unsigned rest = 0xFF ^ (unsigned)_mm256_movemask_ps((__m256)(clear | counts));
        for (; rest; rest &= rest - 1)
            unclear[found++] = (uint16_t)(i + (size_t)__builtin_ctz(rest));
    }
    tally->count += sum_of(counted);
    tally->tolerated += sum_of(tolerated);
    return found;
}

AVX2 static size_t screen_either_way(sd_tally *tally, const void *a, const void *b, size_t count,
                                     const sd_tolerance *tolerance, uint16_t *unclear)
{
    return tolerance->applies ? screen(tally, a, b, count, tolerance, unclear)
                              : screen(tally, a, b, count, NULL, unclear);
}

size_t sd_screen_floats(sd_tally *tally, const void *a, const void *b, size_t count,
                        const sd_tolerance *tolerance, uint16_t *unclear)
{
    return count % 8 == 0 && sd_suits_floats(tolerance->atol) && sd_suits_floats(tolerance->rtol) &&
                   __builtin_cpu_supports("avx2")
               ? screen_either_way(tally, a, b, count, tolerance, unclear)
               : SIZE_MAX;
}

#else

size_t sd_screen_floats(sd_tally *tally, const void *a, const void *b, size_t count,
                        const sd_tolerance *tolerance, uint16_t *unclear)
{
    (void)tally, (void)a, (void)b, (void)count, (void)tolerance, (void)unclear;
    return SIZE_MAX;
}

#endif
