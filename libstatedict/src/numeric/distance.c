#include "numeric/distance.h"

#include "base/memory.h"
#include "numeric/loops.h"
#include "numeric/widen.h"

#include <math.h>

enum { BATCH = 2048 };
enum { GAPS, AA, BB, AB, SUMS };

#define DEFINE_SUMMER(name, type)                                                       \
    LOOP name##_loop(double *restrict sums, const void *a, const void *b, size_t count) \
    {                                                                                   \
        double own[SUMS][SD_LANES] = {{0}};                                             \
        for (size_t i = 0; i < count; i += SD_LANES) {                                  \
            SD_EACH_LANE (lane) {                                                       \
                double x = SD_NUMBER_AT(type, a, i + lane);                             \
                double y = SD_NUMBER_AT(type, b, i + lane);                             \
                own[GAPS][lane] += (x - y) * (x - y);                                   \
                own[AA][lane] += x * x;                                                 \
                own[BB][lane] += y * y;                                                 \
                own[AB][lane] += x * y;                                                 \
            }                                                                           \
        }                                                                               \
        for (size_t i = 0; i < SUMS; i++) {                                             \
            for (size_t lane = 0; lane < SD_LANES; lane++)                              \
                sums[i] += own[i][lane];                                                \
        }                                                                               \
    }                                                                                   \
    FASTEST(name, (double *sums, const void *a, const void *b, size_t count), sums, a, b, count)

DEFINE_SUMMER(sum_floats, float)
DEFINE_SUMMER(sum_doubles, double)

static void add_sums(sd_distance *distance, const double sums[SUMS])
{
    sd_distance_merge(distance, &(sd_distance){sums[GAPS], sums[AA], sums[BB], sums[AB]});
}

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

static bool add_floats(sd_distance *distance, sd_dtype dtype_a, const void *a, sd_dtype dtype_b,
                       const void *b, size_t count)
{
    _Alignas(32) float room[2][BATCH];
    const void *x = count % SD_LANES == 0 ? sd_as_floats(dtype_a, a, count, room[0]) : NULL;
    const void *y = x ? sd_as_floats(dtype_b, b, count, room[1]) : NULL;
    if (!y)
        return false;
    double sums[SUMS] = {0};
    sum_floats(sums, x, y, count);
    add_sums(distance, sums);
    return true;
}

static void add_doubles(sd_distance *distance, sd_dtype dtype_a, const void *a, sd_dtype dtype_b,
                        const void *b, size_t count)
{
    _Alignas(32) double x[BATCH];
    _Alignas(32) double y[BATCH];
    sd_to_doubles(dtype_a, a, count, x);
    sd_to_doubles(dtype_b, b, count, y);
    for (; count % SD_LANES != 0; count++)
        x[count] = y[count] = 0;
    double sums[SUMS] = {0};
    sum_doubles(sums, x, y, count);
    if ((dtype_a != SD_FLOAT64 && dtype_b != SD_FLOAT64) ||
        (fits_a_double(sums[GAPS]) && fits_a_double(sums[AA]) && fits_a_double(sums[BB])))
        add_sums(distance, sums);
    else
        add_each(distance, x, y, count);
}

void sd_distance_add(sd_distance *distance, sd_dtype dtype_a, const void *a, sd_dtype dtype_b,
                     const void *b, size_t count)
{
    for (size_t done = 0; done < count && !is_spoiled(distance); done += BATCH) {
        const char *x = (const char *)a + done * sd_dtype_size(dtype_a);
        const char *y = (const char *)b + done * sd_dtype_size(dtype_b);
        size_t part = sd_min(count - done, BATCH);
        if (!add_floats(distance, dtype_a, x, dtype_b, y, part))
            add_doubles(distance, dtype_a, x, dtype_b, y, part);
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
