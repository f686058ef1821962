/* The data of the stress test. Every number follows from a seed and its place, so a device makes
 * its own, and knows what to expect without a second copy.
 *
 * A product is c = a b', of square matrices whose side is a power of 2. For an exact one,
 *
 *     a[i][k] = w[k] s(k, p[i])        b[j][k] = v[j] s(k, q[j])
 *
 * where s(x, y) is -1 if x & y has an odd number of bits, and otherwise 1. Then c[i][j] is v[j]
 * times the Walsh transform of w at p[i] ^ q[j]. Both w and v are integers, and small enough that
 * no partial sum is ever rounded, in whatever order a device adds. */
#ifndef SD_DEVICE_STRESS_H
#define SD_DEVICE_STRESS_H

#include "device/comparison.h"

enum { SD_LARGEST_SIDE = 4096 };

typedef struct sd_matrices {
    sd_dtype dtype; /* of a and b: a float, SD_FLOAT8_E4M3FN or SD_INT8 */
    bool tf32;
    bool exact;
    uint32_t side;
    uint64_t seed;
    void *a;
    void *b;
    void *c;         /* its dtype is sd_result_dtype() */
    void *workspace; /* of 2 bytes for each element of c */
} sd_matrices;

SD_PORTABLE sd_dtype sd_result_dtype(sd_dtype dtype)
{
    return dtype == SD_FLOAT64 ? SD_FLOAT64 : dtype == SD_INT8 ? SD_INT32 : SD_FLOAT32;
}

typedef enum sd_draw_kind {
    SD_DRAW_W,
    SD_DRAW_V,
    SD_DRAW_P,
    SD_DRAW_Q,
    SD_DRAW_RANDOM
} sd_draw_kind;

SD_PORTABLE uint64_t sd_draw(const sd_matrices *m, sd_draw_kind kind, uint64_t index)
{
    return sd_mix(sd_mix(m->seed) ^ (index << 3 | kind));
}

/* The largest sums are 2^52 for float64 and 2^22 for float32. Tensor cores keep only about 14 bits
 * of a sum of float8. */
SD_PORTABLE int64_t sd_exact_factor(const sd_matrices *m, sd_draw_kind kind, uint64_t index)
{
    uint64_t largest = m->dtype == SD_FLOAT64         ? 1 << 20
                       : m->dtype == SD_INT8          ? 127
                       : m->dtype == SD_FLOAT8_E4M3FN ? 1
                                                      : 32;
    uint64_t bits = sd_draw(m, kind, index);
    int64_t size = (int64_t)(1 + ((bits >> 32) * largest >> 32));
    return bits & 1 ? -size : size;
}

SD_PORTABLE int64_t sd_walsh_sign(uint64_t x, uint64_t y)
{
    uint64_t bits = x & y;
    for (int shift = 8; shift > 0; shift /= 2)
        bits ^= bits >> shift;
    return bits & 1 ? -1 : 1;
}

/* Cuts off the bits that do not fit. The value is 0, or in the dtype's normal range. */
SD_PORTABLE uint64_t sd_encode(sd_dtype dtype, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (dtype == SD_INT8 || dtype == SD_INT32)
        return (uint64_t)(int64_t)value;
    if (dtype == SD_FLOAT64 || value == 0)
        return bits;
    int width = 8 * (int)sd_scalar_width(dtype);
    int exponent_bits = dtype == SD_FLOAT16 ? 5 : dtype == SD_FLOAT8_E4M3FN ? 4 : 8;
    uint64_t bias = (UINT64_C(1) << (exponent_bits - 1)) - 1;
    uint64_t size = (bits << 1 >> 1) - ((1023 - bias) << 52);
    return bits >> 63 << (width - 1) | size >> (53 + exponent_bits - width);
}

/* Every bit of the mantissa is in use, and the sizes run from 1/16 to 16. */
SD_PORTABLE double sd_random_number(sd_dtype dtype, uint64_t bits)
{
    if (dtype == SD_INT8)
        return (int8_t)bits;
    return sd_double_from_bits((bits & ~(UINT64_C(0x7FF) << 52)) | (1019 + (bits >> 52 & 7)) << 52);
}

/* Each of the next three is a kernel of device/kernels.h. */

/* An item is a place in both a and b. */
typedef sd_matrices sd_make_factors_args;

SD_PORTABLE void sd_make_factors(const sd_make_factors_args *m, size_t i)
{
    uint64_t row = i / m->side;
    uint64_t k = i % m->side;
    for (uint64_t in_b = 0; in_b < 2; in_b++) {
        double value = !m->exact
                           ? sd_random_number(m->dtype, sd_draw(m, SD_DRAW_RANDOM, 2 * i + in_b))
                       : in_b ? (double)(sd_exact_factor(m, SD_DRAW_V, row) *
                                         sd_walsh_sign(k, sd_draw(m, SD_DRAW_Q, row)))
                              : (double)(sd_exact_factor(m, SD_DRAW_W, k) *
                                         sd_walsh_sign(k, sd_draw(m, SD_DRAW_P, row)));
        sd_scalar_store(in_b ? m->b : m->a, i, sd_scalar_width(m->dtype),
                        sd_encode(m->dtype, value));
    }
}

/* Puts the Walsh transform of w into the workspace. An item is one of its numbers. */
typedef sd_matrices sd_transform_args;

SD_PORTABLE void sd_transform(const sd_transform_args *m, size_t i)
{
    int64_t sum = 0;
    for (uint64_t k = 0; k < m->side; k++)
        sum += sd_exact_factor(m, SD_DRAW_W, k) * sd_walsh_sign(k, i);
    ((int64_t *)m->workspace)[i] = sum;
}

/* Makes the exact product from that. An item is an element of c. */
typedef sd_matrices sd_predict_args;

SD_PORTABLE void sd_predict(const sd_predict_args *m, size_t i)
{
    uint64_t column = i % m->side;
    uint64_t place = (sd_draw(m, SD_DRAW_P, i / m->side) ^ sd_draw(m, SD_DRAW_Q, column)) % m->side;
    int64_t value = sd_exact_factor(m, SD_DRAW_V, column) * ((const int64_t *)m->workspace)[place];
    sd_dtype dtype = sd_result_dtype(m->dtype);
    sd_scalar_store(m->c, i, sd_scalar_width(dtype), sd_encode(dtype, (double)value));
}

/* One part of a sweep over memory. No two words of a sweep hold the same pattern, so it also shows
 * if two addresses lead to one cell. */
typedef struct sd_sweep_job {
    uint64_t *words;
    uint64_t count;
    uint64_t first; /* the index of its first word in the whole sweep */
    uint64_t seed;
    uint64_t flips; /* the bits that are inverted in each pattern */
    /* NULL to write the patterns. Otherwise it counts the words that lack theirs, and writes the
     * inverse. Its abs_key is then the wrong bits of one such word. */
    sd_device_tally *tally;
} sd_sweep_job;

SD_PORTABLE void sd_sweep_word(const sd_sweep_job *job, uint64_t i, sd_device_tally *tally)
{
    uint64_t pattern = sd_mix((job->first + i) ^ job->seed << 40) ^ job->flips;
    uint64_t wrong = job->tally ? job->words[i] ^ pattern : 0;
    job->words[i] = job->tally ? ~pattern : pattern;
    if (wrong) {
        tally->count++;
        sd_raise_key(&tally->first_key, ~(job->first + i));
        sd_raise_key(&tally->abs_key, wrong);
    }
}

#endif
