#include "numeric/moments.h"

#include "numeric/loops.h"

#include <math.h>
#include <stdbool.h>

/* The sums are of distances from the first number. Plain sums would lose the spread of numbers that
 * lie close together and far from 0. */
typedef struct lanes {
    double sums[SD_LANES];
    double squares[SD_LANES];
    double lows[SD_LANES];
    double highs[SD_LANES];
    int64_t zeros;
} lanes;

LOOP add_in_lanes_loop(lanes *restrict out, const double *values, size_t count)
{
    lanes own = {.zeros = 0};
    for (size_t lane = 0; lane < SD_LANES; lane++)
        own.lows[lane] = own.highs[lane] = values[0];
    for (size_t i = 0; i < count; i += SD_LANES) {
        SD_EACH_LANE(lane)
        {
            double x = values[i + lane];
            own.sums[lane] += x - values[0];
            own.squares[lane] += (x - values[0]) * (x - values[0]);
            own.lows[lane] = own.lows[lane] < x ? own.lows[lane] : x;
            own.highs[lane] = own.highs[lane] > x ? own.highs[lane] : x;
        }
    }
    for (size_t i = 0; i < count; i++)
        own.zeros += values[i] == 0;
    *out = own;
}
FASTEST(add_in_lanes, (lanes * out, const double *values, size_t count), out, values, count)

static void set_from_sums(sd_moments *m, double origin, long double sum, long double squares)
{
    m->mean = origin + sum / m->finite;
    m->spread = squares - sum * sum / m->finite;
}

/* False if a number is not finite, or if their squares are beyond a double. */
static bool measure_quickly(sd_moments *m, const double *values, size_t count)
{
    lanes found;
    add_in_lanes(&found, values, count);
    double sum = 0;
    double squares = 0;
    *m = (sd_moments){count, (uint64_t)found.zeros, .min = values[0], .max = values[0]};
    for (size_t lane = 0; lane < SD_LANES; lane++) {
        sum += found.sums[lane];
        squares += found.squares[lane];
        m->min = found.lows[lane] < m->min ? found.lows[lane] : m->min;
        m->max = found.highs[lane] > m->max ? found.highs[lane] : m->max;
    }
    if (!isfinite(squares) || (squares < SD_LEAST_SQUARES && m->min != m->max))
        return false;
    set_from_sums(m, values[0], sum, squares);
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

void sd_moments_add(sd_moments *moments, const double *values, size_t count)
{
    size_t done = count - count % SD_LANES;
    sd_moments part;
    if (done > 0 && measure_quickly(&part, values, done))
        sd_moments_merge(moments, &part);
    else
        done = 0;
    if (done < count) {
        part = measure_each(values + done, count - done);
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
    long double share = (long double)other->finite / (moments->finite + other->finite);
    long double gap = other->mean - moments->mean;
    moments->spread += other->spread + gap * share * moments->finite * gap;
    moments->mean += gap * share;
    moments->finite += other->finite;
}
