/* The arithmetic of comparing two tensors on a device, element by element. It gives the numbers
 * that numeric/tally.c gives on the host. */
#ifndef SD_DEVICE_COMPARISON_H
#define SD_DEVICE_COMPARISON_H

#include "device/scalar.h"

#include <statedict/tensor.h>

/* The fields of sd_distance. */
typedef struct sd_device_distance {
    double gaps;
    double aa;
    double bb;
    double ab;
} sd_device_distance;

/* Each field merges by a sum or a maximum, so threads can use atomics. Only the last bits of the
 * distance depend on their order. A zeroed one is empty. */
typedef struct sd_device_tally {
    uint64_t count;
    uint64_t nonfinite;
    uint64_t tolerated;
    uint64_t first_key; /* the complement of the first index */
    uint64_t abs_key;   /* see sd_magnitude_key() */
    uint64_t rel_key;
    sd_device_distance distance;
} sd_device_tally;

typedef enum sd_element_kind {
    SD_ELEMENT_REAL,
    SD_ELEMENT_INTEGER,
    SD_ELEMENT_COMPLEX, /* two scalars */
    SD_ELEMENT_OPAQUE,  /* counted, not measured */
} sd_element_kind;

typedef struct sd_element_rule {
    sd_element_kind kind;
    sd_dtype scalar;
    bool tolerate;
    double rtol;
    double atol;
} sd_element_rule;

typedef struct sd_operand {
    const void *data; /* the first element, aligned to its scalars */
    bool conj;
    bool neg;
    int64_t strides[SD_MAX_RANK];
} sd_operand;

typedef struct sd_comparison_job {
    sd_element_rule rule;
    uint64_t count;
    sd_device_tally *tally; /* on the device; the result is merged into it */
    size_t rank;            /* 0 if both operands are contiguous */
    int64_t shape[SD_MAX_RANK];
    sd_operand a;
    sd_operand b;
} sd_comparison_job;

/* The bits of an element's scalars. */
typedef struct sd_element {
    uint64_t real;
    uint64_t imaginary;
} sd_element;

SD_PORTABLE size_t sd_element_size(const sd_element_rule *rule)
{
    return sd_scalar_width(rule->scalar) * (rule->kind == SD_ELEMENT_COMPLEX ? 2 : 1);
}

/* Whether elements are equal just where the operands' bytes are. */
SD_PORTABLE bool sd_comparison_is_flat(const sd_comparison_job *job)
{
    return job->rank == 0 && !job->a.conj && !job->a.neg && !job->b.conj && !job->b.neg;
}

/* Doubles that are not negative are ordered as their bits are. Adding 1 leaves 0 for "none". */
SD_PORTABLE uint64_t sd_magnitude_key(double magnitude)
{
    uint64_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    return bits + 1;
}

SD_PORTABLE double sd_key_magnitude(uint64_t key)
{
    return key ? sd_double_from_bits(key - 1) : -1;
}

SD_PORTABLE void sd_raise_key(uint64_t *key, uint64_t other)
{
    *key = other > *key ? other : *key;
}

SD_PORTABLE void sd_device_tally_merge(sd_device_tally *tally, const sd_device_tally *other)
{
    tally->count += other->count;
    tally->nonfinite += other->nonfinite;
    tally->tolerated += other->tolerated;
    sd_raise_key(&tally->first_key, other->first_key);
    sd_raise_key(&tally->abs_key, other->abs_key);
    sd_raise_key(&tally->rel_key, other->rel_key);
    tally->distance.gaps += other->distance.gaps;
    tally->distance.aa += other->distance.aa;
    tally->distance.bb += other->distance.bb;
    tally->distance.ab += other->distance.ab;
}

SD_PORTABLE void sd_measure_element(const sd_element_rule *rule, sd_element a, sd_element b,
                                    sd_device_distance *distance)
{
    if (rule->kind != SD_ELEMENT_REAL && rule->kind != SD_ELEMENT_INTEGER)
        return;
    double x = sd_scalar_value(rule->scalar, a.real);
    double y = sd_scalar_value(rule->scalar, b.real);
    distance->gaps += (x - y) * (x - y);
    distance->aa += x * x;
    distance->bb += y * y;
    distance->ab += x * y;
}

/* How two elements with different bits relate. */
typedef struct sd_gap {
    bool finite;
    bool alike;      /* if not finite: both are NaN, or they are equal */
    double distance; /* |a - b| */
    double size;     /* |b| */
} sd_gap;

SD_PORTABLE sd_gap sd_complex_gap(sd_dtype scalar, sd_element a, sd_element b)
{
    double x[2] = {sd_scalar_value(scalar, a.real), sd_scalar_value(scalar, a.imaginary)};
    double y[2] = {sd_scalar_value(scalar, b.real), sd_scalar_value(scalar, b.imaginary)};
    bool both_nan = (isnan(x[0]) || isnan(x[1])) && (isnan(y[0]) || isnan(y[1]));
    sd_gap gap = {isfinite(x[0]) && isfinite(x[1]) && isfinite(y[0]) && isfinite(y[1]),
                  both_nan || (x[0] == y[0] && x[1] == y[1]), hypot(x[0] - y[0], x[1] - y[1]),
                  hypot(y[0], y[1])};
    return gap;
}

SD_PORTABLE sd_gap sd_real_gap(sd_dtype scalar, uint64_t a, uint64_t b)
{
    double x = sd_scalar_value(scalar, a);
    double y = sd_scalar_value(scalar, b);
    sd_gap gap = {isfinite(x) && isfinite(y), isnan(x) && isnan(y), fabs(x - y), fabs(y)};
    /* A double cannot tell neighbouring 64-bit integers apart. */
    if (scalar == SD_INT64 || scalar == SD_UINT64) {
        bool above = scalar == SD_INT64 ? (int64_t)a > (int64_t)b : a > b;
        gap.distance = (double)(above ? a - b : b - a);
    }
    return gap;
}

SD_PORTABLE void sd_tally_element(const sd_element_rule *rule, sd_element a, sd_element b,
                                  uint64_t index, sd_device_tally *tally)
{
    if (a.real == b.real && a.imaginary == b.imaginary)
        return;
    if (rule->kind != SD_ELEMENT_OPAQUE) {
        sd_gap gap = rule->kind == SD_ELEMENT_COMPLEX ? sd_complex_gap(rule->scalar, a, b)
                                                      : sd_real_gap(rule->scalar, a.real, b.real);
        if (rule->tolerate &&
            (gap.finite ? gap.distance <= rule->atol + rule->rtol * gap.size : gap.alike)) {
            tally->tolerated++;
            return;
        }
        tally->nonfinite += !gap.finite;
        if (gap.finite)
            sd_raise_key(&tally->abs_key, sd_magnitude_key(gap.distance));
        /* The product spares a division for nearly every element. */
        if (gap.finite && gap.size > 0 &&
            gap.distance >= sd_key_magnitude(tally->rel_key) * gap.size * 0.999) {
            double ratio = gap.distance / gap.size;
            sd_raise_key(&tally->rel_key, isnan(ratio) ? 0 : sd_magnitude_key(ratio));
        }
    }
    tally->count++;
    sd_raise_key(&tally->first_key, ~index);
}

SD_PORTABLE uint64_t sd_scalar_mask(size_t width)
{
    return ~UINT64_C(0) >> (64 - 8 * width);
}

SD_PORTABLE sd_element sd_load_element(const sd_element_rule *rule, const sd_operand *operand,
                                       uint64_t position)
{
    size_t width = sd_scalar_width(rule->scalar);
    uint64_t sign = UINT64_C(1) << (8 * width - 1);
    bool is_complex = rule->kind == SD_ELEMENT_COMPLEX;
    sd_element element = {sd_scalar_load(operand->data, position << is_complex, width), 0};
    if (operand->neg)
        element.real = rule->kind == SD_ELEMENT_INTEGER ? (0 - element.real) & sd_scalar_mask(width)
                                                        : element.real ^ sign;
    if (is_complex)
        element.imaginary = sd_scalar_load(operand->data, 2 * position + 1, width) ^
                            (operand->neg != operand->conj ? sign : 0);
    return element;
}

/* index is row-major. */
SD_PORTABLE void sd_compare_element(const sd_comparison_job *job, uint64_t index,
                                    sd_device_tally *tally)
{
    uint64_t in_a = job->rank == 0 ? index : 0;
    uint64_t in_b = in_a;
    uint64_t rest = index;
    for (size_t d = job->rank; d-- > 0; rest /= (uint64_t)job->shape[d]) {
        uint64_t along = rest % (uint64_t)job->shape[d];
        in_a += along * (uint64_t)job->a.strides[d];
        in_b += along * (uint64_t)job->b.strides[d];
    }
    sd_element a = sd_load_element(&job->rule, &job->a, in_a);
    sd_element b = sd_load_element(&job->rule, &job->b, in_b);
    sd_tally_element(&job->rule, a, b, index, tally);
    sd_measure_element(&job->rule, a, b, &tally->distance);
}

/* A checksum is the sum of an item for each 8 bytes. It shows whether a copy arrived. */
SD_PORTABLE uint64_t sd_checksum_items(uint64_t size)
{
    return (size + 7) / 8;
}

SD_PORTABLE uint64_t sd_checksum_item(const void *data, uint64_t size, uint64_t index)
{
    uint64_t word = 0;
    if ((uintptr_t)data % 8 == 0 && index < size / 8) {
        word = sd_scalar_load(data, index, 8);
    } else {
        for (uint64_t i = 8 * index; i < size && i < 8 * index + 8; i++)
            word |= sd_scalar_load(data, i, 1) << (8 * (i % 8));
    }
    return sd_mix(word ^ sd_mix(index));
}

#endif
