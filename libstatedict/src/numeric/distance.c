#include "numeric/distance.h"

#include "base/memory.h"
#include "numeric/loops.h"
#include "numeric/widen.h"

#include <math.h>

enum { BATCH = 1024 };
enum { GAPS, AA, BB, AB, SUMS };

LOOP add_in_lanes_loop(double *restrict sums, const double *a, const double *b, size_t count)
{
    double own[SUMS][SD_LANES] = {{0}};
    for (size_t i = 0; i < count; i += SD_LANES) {
        SD_EACH_LANE(lane)
        {
            double x = a[i + lane];
            double y = b[i + lane];
            own[GAPS][lane] += (x - y) * (x - y);
            own[AA][lane] += x * x;
            own[BB][lane] += y * y;
            own[AB][lane] += x * y;
        }
    }
    for (size_t i = 0; i < SUMS; i++) {
        for (size_t lane = 0; lane < SD_LANES; lane++)
            sums[i] += own[i][lane];
    }
}
FASTEST(add_in_lanes, (double *sums, const double *a, const double *b, size_t count), sums, a, b,
        count)

static void add_each(sd_distance *distance, const double *a, const double *b, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        long double x = a[i];
        long double y = b[i];
        sd_distance_merge(distance, &(sd_distance){(x - y) * (x - y), x * x, y * y, x * y});
    }
}

static bool fits_a_double(double squares)
{
    return squares >= SD_LEAST_SQUARES && isfinite(squares);
}

static bool is_spoiled(const sd_distance *distance)
{
    return !isfinite(distance->gaps);
}

void sd_distance_add(sd_distance *distance, sd_dtype dtype_a, const void *a, sd_dtype dtype_b,
                     const void *b, size_t count)
{
    bool has_doubles = dtype_a == SD_FLOAT64 || dtype_b == SD_FLOAT64;
    for (size_t done = 0; done < count && !is_spoiled(distance); done += BATCH) {
        _Alignas(32) double x[BATCH];
        _Alignas(32) double y[BATCH];
        size_t part = sd_min(count - done, BATCH);
        sd_to_doubles(dtype_a, (const char *)a + done * sd_dtype_size(dtype_a), part, x);
        sd_to_doubles(dtype_b, (const char *)b + done * sd_dtype_size(dtype_b), part, y);
        for (; part % SD_LANES != 0; part++)
            x[part] = y[part] = 0;
        double sums[SUMS] = {0};
        add_in_lanes(sums, x, y, part);
        if (!has_doubles ||
            (fits_a_double(sums[GAPS]) && fits_a_double(sums[AA]) && fits_a_double(sums[BB])))
            sd_distance_merge(distance, &(sd_distance){sums[GAPS], sums[AA], sums[BB], sums[AB]});
        else
            add_each(distance, x, y, part);
    }
}

void sd_distance_merge(sd_distance *distance, const sd_distance *other)
{
    distance->gaps += other->gaps;
    distance->aa += other->aa;
    distance->bb += other->bb;
    distance->ab += other->ab;
}

double sd_relative_distance(const sd_distance *distance)
{
    return !is_spoiled(distance) && distance->bb > 0 ? (double)sqrtl(distance->gaps / distance->bb)
                                                     : NAN;
}

double sd_cosine(const sd_distance *distance)
{
    if (is_spoiled(distance) || distance->aa == 0 || distance->bb == 0)
        return NAN;
    return fmax(-1, fmin(1, (double)(distance->ab / sqrtl(distance->aa) / sqrtl(distance->bb))));
}
