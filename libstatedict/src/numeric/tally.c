#include "numeric/tally.h"

#include "base/memory.h"
#include "numeric/dtype.h"
#include "numeric/loops.h"
#include "numeric/screen.h"
#include "numeric/widen.h"

#include <math.h>

enum { BATCH = 1024 };

static void count_one(sd_tally *tally, uint64_t index)
{
    tally->count++;
    tally->first_index = sd_min(tally->first_index, index);
}

/* Takes a pair of finite numbers whose bits differ: |a - b| and |b|. */
static inline void add_finite(sd_tally *tally, double gap, double size, uint64_t index,
                              const sd_tolerance *tolerance)
{
    if (tolerance->applies && gap <= tolerance->atol + tolerance->rtol * size) {
        tally->tolerated++;
        return;
    }
    count_one(tally, index);
    if (gap > tally->max_abs)
        tally->max_abs = gap;
    /* The product spares a division for nearly every element. */
    if (size > 0 && gap >= tally->max_rel * size * 0.999 && gap / size > tally->max_rel)
        tally->max_rel = gap / size;
}

static void add_nonfinite(sd_tally *tally, bool alike, uint64_t index,
                          const sd_tolerance *tolerance)
{
    if (tolerance->applies && alike) {
        tally->tolerated++;
    } else {
        tally->nonfinite++;
        count_one(tally, index);
    }
}

static void add_real(sd_tally *tally, double a, double b, uint64_t index,
                     const sd_tolerance *tolerance)
{
    if (isfinite(a) && isfinite(b))
        add_finite(tally, fabs(a - b), fabs(b), index, tolerance);
    else
        add_nonfinite(tally, isnan(a) && isnan(b), index, tolerance);
}

static void add_complex(sd_tally *tally, const double a[2], const double b[2], uint64_t index,
                        const sd_tolerance *tolerance)
{
    if (isfinite(a[0]) && isfinite(a[1]) && isfinite(b[0]) && isfinite(b[1])) {
        add_finite(tally, hypot(a[0] - b[0], a[1] - b[1]), hypot(b[0], b[1]), index, tolerance);
        return;
    }
    bool both_nan = (isnan(a[0]) || isnan(a[1])) && (isnan(b[0]) || isnan(b[1]));
    add_nonfinite(tally, both_nan || (a[0] == b[0] && a[1] == b[1]), index, tolerance);
}

/* A double cannot tell neighbouring 64-bit integers apart. */
static double integer_gap(sd_dtype dtype, const uint8_t *a, const uint8_t *b)
{
    uint64_t sign = dtype == SD_INT64 ? UINT64_C(1) << 63 : 0;
    uint64_t x = sd_load_le(a, 8) ^ sign;
    uint64_t y = sd_load_le(b, 8) ^ sign;
    return (double)(x > y ? x - y : y - x);
}

/* Every 64-bit CPU has two lanes. */
#define ADD_IN_LANES add_in_two_lanes
#define LANES 2
#define LARGER(a, b) (reals)(((masks)(a) & (masks)((a) > (b))) | ((masks)(b) & ~(masks)((a) > (b))))
#include "numeric/tally_lanes.h"

#ifdef __x86_64__
#include <immintrin.h>
#define ADD_IN_LANES __attribute__((target("avx2"))) add_in_four_lanes
#define LANES 4
#define LARGER _mm256_max_pd
#include "numeric/tally_lanes.h" /* NOLINT(readability-duplicate-include) */
#endif

static bool add_in_lanes(sd_tally *tally, const double *x, const double *y, size_t count,
                         uint64_t index, const sd_tolerance *tolerance)
{
#ifdef __x86_64__
    if (count % 4 == 0 && __builtin_cpu_supports("avx2"))
        return add_in_four_lanes(tally, x, y, count, index, tolerance);
#endif
    return count % 2 == 0 && add_in_two_lanes(tally, x, y, count, index, tolerance);
}

static bool add_screened(sd_tally *tally, sd_dtype dtype, const uint8_t *a, const uint8_t *b,
                         size_t count, uint64_t index, const sd_tolerance *tolerance)
{
    _Alignas(32) float room[2][BATCH];
    uint16_t unclear[BATCH];
    const void *x = sd_as_floats(dtype, a, count, room[0]);
    const void *y = sd_as_floats(dtype, b, count, room[1]);
    size_t found = x && y ? sd_screen_floats(tally, x, y, count, tolerance, unclear) : SIZE_MAX;
    size_t width = sd_dtype_size(dtype);
    for (size_t i = 0; found != SIZE_MAX && i < found; i++) {
        size_t at = unclear[i];
        if (memcmp(a + at * width, b + at * width, width) != 0)
            add_real(tally, SD_NUMBER_AT(float, x, at), SD_NUMBER_AT(float, y, at), index + at,
                     tolerance);
    }
    return found != SIZE_MAX;
}

static void add_batch(sd_tally *tally, sd_dtype dtype, const uint8_t *a, const uint8_t *b,
                      size_t count, uint64_t index, const sd_tolerance *tolerance)
{
    const sd_dtype_info *info = sd_dtype_describe(dtype);
    size_t parts = info->family == SD_FAMILY_COMPLEX ? 2 : 1;
    _Alignas(32) double x[2 * BATCH];
    _Alignas(32) double y[2 * BATCH];
    sd_to_doubles(info->scalar, a, parts * count, x);
    sd_to_doubles(info->scalar, b, parts * count, y);
    bool exact = parts == 1 && dtype != SD_BOOL && dtype != SD_INT64 && dtype != SD_UINT64;
    if (exact && add_in_lanes(tally, x, y, count, index, tolerance))
        return;
    for (size_t i = 0; i < count; i++, a += info->size, b += info->size) {
        if (memcmp(a, b, info->size) == 0)
            continue;
        if (parts == 2)
            add_complex(tally, &x[2 * i], &y[2 * i], index + i, tolerance);
        else if (dtype == SD_INT64 || dtype == SD_UINT64)
            add_finite(tally, integer_gap(dtype, a, b), fabs(y[i]), index + i, tolerance);
        else
            add_real(tally, x[i], y[i], index + i, tolerance);
    }
}

static void add_opaque(sd_tally *tally, size_t width, const uint8_t *a, const uint8_t *b,
                       size_t count, uint64_t index)
{
    for (size_t i = 0; i < count; i++) {
        if (memcmp(a + i * width, b + i * width, width) != 0)
            count_one(tally, index + i);
    }
}

void sd_tally_add(sd_tally *tally, sd_dtype dtype, const void *a, const void *b, size_t count,
                  uint64_t index, const sd_tolerance *tolerance)
{
    const sd_dtype_info *info = sd_dtype_describe(dtype);
    /* A tolerance means nothing for the stored integers of a quantized tensor. */
    sd_tolerance own = *tolerance;
    own.applies &= info->family != SD_FAMILY_QUANTIZED;
    for (size_t done = 0; done < count; done += BATCH) {
        const uint8_t *x = (const uint8_t *)a + done * info->size;
        const uint8_t *y = (const uint8_t *)b + done * info->size;
        size_t part = sd_min(count - done, BATCH);
        if (memcmp(x, y, part * info->size) == 0)
            continue;
        if (info->family == SD_FAMILY_OPAQUE || info->per_byte)
            add_opaque(tally, info->size, x, y, part, index + done);
        else if (!add_screened(tally, dtype, x, y, part, index + done, &own))
            add_batch(tally, dtype, x, y, part, index + done, &own);
    }
}

/* Gives equal values equal bits. */
LOOP normalize_loop(double *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        double sum = values[i] + 0.0;
        values[i] = sum != sum ? NAN : sum;
    }
}
FASTEST(normalize, (double *values, size_t count), values, count)

void sd_tally_add_values(sd_tally *tally, sd_dtype dtype_a, const void *a, sd_dtype dtype_b,
                         const void *b, size_t count, uint64_t index, const sd_tolerance *tolerance)
{
    for (size_t done = 0; done < count; done += BATCH) {
        double x[BATCH];
        double y[BATCH];
        size_t part = sd_min(count - done, BATCH);
        sd_to_doubles(dtype_a, (const char *)a + done * sd_dtype_size(dtype_a), part, x);
        sd_to_doubles(dtype_b, (const char *)b + done * sd_dtype_size(dtype_b), part, y);
        normalize(x, part);
        normalize(y, part);
        if (!add_in_lanes(tally, x, y, part, index + done, tolerance))
            sd_tally_add(tally, SD_FLOAT64, x, y, part, index + done, tolerance);
    }
}

void sd_tally_merge(sd_tally *tally, const sd_tally *other)
{
    tally->count += other->count;
    tally->nonfinite += other->nonfinite;
    tally->tolerated += other->tolerated;
    tally->first_index = sd_min(tally->first_index, other->first_index);
    tally->max_abs = fmax(tally->max_abs, other->max_abs);
    tally->max_rel = fmax(tally->max_rel, other->max_rel);
}
