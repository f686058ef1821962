#include "numeric/moments.h"

#include "base/memory.h"
#include "numeric/loops.h"
#include "numeric/widen.h"

#include <math.h>

/* Rounding errors grow with the size of a batch. */
enum { BATCH = 2048 };

/* The sums are of distances from the first number. Plain sums would lose the spread of numbers that
 * lie close together and far from 0. */
typedef struct batch {
    double origin;
    double sum;
    double squares;
    double min;
    double max;
    uint64_t zeros;
} batch;

#define DEFINE_SUMMER(name, type, counter)                                   \
    LOOP name##_loop(batch *restrict out, const void *numbers, size_t count) \
    {                                                                        \
        double origin = SD_NUMBER_AT(type, numbers, 0);                      \
        double sums[SD_LANES] = {0};                                         \
        double squares[SD_LANES] = {0};                                      \
        counter zeros[SD_LANES] = {0};                                       \
        type lows[SD_LANES];                                                 \
        type highs[SD_LANES];                                                \
        for (size_t lane = 0; lane < SD_LANES; lane++)                       \
            lows[lane] = highs[lane] = (type)origin;                         \
        for (size_t i = 0; i < count; i += SD_LANES) {                       \
            SD_EACH_LANE (lane) {                                            \
                type x = SD_NUMBER_AT(type, numbers, i + lane);              \
                sums[lane] += x - origin;                                    \
                squares[lane] += (x - origin) * (x - origin);                \
                zeros[lane] += x == 0;                                       \
                lows[lane] = lows[lane] < x ? lows[lane] : x;                \
                highs[lane] = highs[lane] > x ? highs[lane] : x;             \
            }                                                                \
        }                                                                    \
        *out = (batch){origin, .min = origin, .max = origin};                \
        for (size_t lane = 0; lane < SD_LANES; lane++) {                     \
            out->sum += sums[lane];                                          \
            out->squares += squares[lane];                                   \
            out->zeros += zeros[lane];                                       \
            out->min = lows[lane] < out->min ? lows[lane] : out->min;        \
            out->max = highs[lane] > out->max ? highs[lane] : out->max;      \
        }                                                                    \
    }                                                                        \
    FASTEST(name, (batch * out, const void *numbers, size_t count), out, numbers, count)

DEFINE_SUMMER(sum_floats, float, uint32_t)
DEFINE_SUMMER(sum_doubles, double, uint64_t)

static void set_from_sums(sd_moments *m, double origin, long double sum, long double squares)
{
    m->mean = origin + sum / (long double)m->finite;
    m->spread = squares - sum * sum / (long double)m->finite;
}

/* False if a number is not finite, or if their squares are beyond a double. */
static bool measure_quickly(sd_moments *m, sd_dtype dtype, const void *numbers, size_t count,
                            double *room)
{
    batch found;
    _Alignas(32) float narrow[BATCH];
    const void *floats = sd_as_floats(dtype, numbers, count, narrow);
    if (floats) {
        sum_floats(&found, floats, count);
    } else {
        sd_to_doubles(dtype, numbers, count, room);
        sum_doubles(&found, room, count);
    }
    if (!isfinite(found.squares) || (found.squares < SD_LEAST_SQUARES && found.min != found.max))
        return false;
    *m = (sd_moments){count, found.zeros, .min = found.min, .max = found.max};
    set_from_sums(m, found.origin, found.sum, found.squares);
    return true;
}

static sd_moments measure_each(const double *values, size_t count)
{
    sd_moments m = {0};
    double origin = 0;
    long double sum = 0;
    long double squares = 0;
    for (size_t i = 0; i < count; i++) {
        double x = values[i];
        if (!isfinite(x)) {
            *(isnan(x) ? &m.nans : &m.infinities) += 1;
            continue;
        }
        if (m.finite++ == 0)
            origin = m.min = m.max = x;
        long double distance = (long double)x - origin;
        sum += distance;
        squares += distance * distance;
        m.zeros += x == 0;
        m.min = x < m.min ? x : m.min;
        m.max = x > m.max ? x : m.max;
    }
    if (m.finite > 0)
        set_from_sums(&m, origin, sum, squares);
    return m;
}

void sd_moments_add(sd_moments *moments, sd_dtype dtype, const void *numbers, size_t count)
{
    for (size_t done = 0, size; done < count; done += size) {
        _Alignas(32) double values[BATCH];
        const char *start = (const char *)numbers + done * sd_dtype_size(dtype);
        size = sd_min(count - done, BATCH);
        size -= size < SD_LANES ? 0 : size % SD_LANES;
        sd_moments part;
        if (size < SD_LANES || !measure_quickly(&part, dtype, start, size, values)) {
            sd_to_doubles(dtype, start, size, values);
            part = measure_each(values, size);
        }
        sd_moments_merge(moments, &part);
    }
}

void sd_moments_merge(sd_moments *moments, const sd_moments *other)
{
    moments->zeros += other->zeros;
    moments->nans += other->nans;
    moments->infinities += other->infinities;
    if (other->finite == 0)
        return;
    bool is_first = moments->finite == 0;
    moments->min = is_first || other->min < moments->min ? other->min : moments->min;
    moments->max = is_first || other->max > moments->max ? other->max : moments->max;
    long double share = (long double)other->finite / (long double)(moments->finite + other->finite);
    long double gap = other->mean - moments->mean;
    moments->spread += other->spread + gap * share * (long double)moments->finite * gap;
    moments->mean += gap * share;
    moments->finite += other->finite;
}
