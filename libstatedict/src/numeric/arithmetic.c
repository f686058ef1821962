#include "numeric/arithmetic.h"

#include "base/memory.h"
#include "numeric/cast.h"
#include "numeric/loops.h"
#include "numeric/widen.h"

enum { BATCH = 1024, BYTE_VALUES = 256 };

LOOP add_floats_loop(double *restrict sums, double factor, const char *floats, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float value;
        memcpy(&value, floats + i * sizeof value, sizeof value);
        sums[i] += factor * value;
    }
}
FASTEST(add_floats, (double *sums, double factor, const char *floats, size_t count), sums, factor,
        floats, count)

LOOP multiply_loop(double *values, double factor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] *= factor;
}
FASTEST(multiply, (double *values, double factor, size_t count), values, factor, count)

LOOP divide_loop(double *values, double divisor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] /= divisor;
}
FASTEST(divide, (double *values, double divisor, size_t count), values, divisor, count)

/* The bits of `cut` go, and set the one above them if any was set. */
LOOP to_floats_loop(char *restrict floats, const double *values, uint64_t cut, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t bits;
        double value;
        memcpy(&bits, &values[i], sizeof bits);
        bits = (bits | ((bits & cut) + cut)) & ~cut;
        memcpy(&value, &bits, sizeof value);
        float narrow = (float)value;
        memcpy(floats + i * sizeof narrow, &narrow, sizeof narrow);
    }
}
FASTEST(to_floats, (char *floats, const double *values, uint64_t cut, size_t count), floats, values,
        cut, count)

/* The sums of a strip stay in registers while the rows go by. */
LOOP add_strip(float *restrict values, const sd_row_product *p, size_t start, size_t width)
{
    enum { WIDEST = 64 };
    float sums[WIDEST];
    for (size_t i = 0; i < width; i++)
        sums[i] = 0;
    for (size_t k = 0; k < p->depth; k++) {
        const float *line = p->matrix + k * p->stride + start;
        for (size_t i = 0; i < width; i++)
            sums[i] += p->row[k] * line[i];
    }
    for (size_t i = 0; i < width; i++)
        values[start + i] += sums[i] * p->scale;
}

LOOP add_product_loop(float *values, const sd_row_product *product, size_t count)
{
    size_t done = 0;
    for (; done + 64 <= count; done += 64)
        add_strip(values, product, done, 64);
    if (done < count)
        add_strip(values, product, done, count - done);
}
FASTEST(add_product, (float *values, const sd_row_product *product, size_t count), values, product,
        count)

bool sd_can_round_to(sd_dtype dtype)
{
    return dtype == SD_FLOAT16 || dtype == SD_BFLOAT16 || dtype == SD_FLOAT32 ||
           dtype == SD_FLOAT64;
}

void sd_clear_sums(double *sums, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] = -0.0;
}

/* Decoding a float8 takes far longer than looking it up. */
static void add_bytes(double *sums, double factor, sd_dtype dtype, const uint8_t *bytes,
                      size_t count)
{
    uint8_t all[BYTE_VALUES];
    double values[BYTE_VALUES];
    for (size_t i = 0; i < BYTE_VALUES; i++)
        all[i] = (uint8_t)i;
    sd_to_doubles(dtype, all, BYTE_VALUES, values);
    for (size_t i = 0; i < count; i++)
        sums[i] += factor * values[bytes[i]];
}

static void add_batch(const sd_float_path *path, double *sums, double factor, sd_dtype dtype,
                      const char *numbers, size_t count)
{
    if (dtype == SD_FLOAT16 || dtype == SD_BFLOAT16) {
        float floats[BATCH];
        sd_cast(path, dtype, numbers, SD_FLOAT32, floats, count);
        add_floats(sums, factor, (const char *)floats, count);
        return;
    }
    double values[BATCH];
    sd_to_doubles(dtype, numbers, count, values);
    for (size_t i = 0; i < count; i++)
        sums[i] += factor * values[i];
}

void sd_add_numbers(const sd_float_path *path, double *sums, double factor, sd_dtype dtype,
                    const void *numbers, size_t count)
{
    size_t width = sd_dtype_size(dtype);
    if (dtype == SD_FLOAT32) {
        add_floats(sums, factor, numbers, count);
    } else if (width == 1 && count > BYTE_VALUES) {
        add_bytes(sums, factor, dtype, numbers, count);
    } else {
        for (size_t done = 0; done < count; done += BATCH)
            add_batch(path, sums + done, factor, dtype, (const char *)numbers + done * width,
                      sd_min(count - done, BATCH));
    }
}

void sd_multiply(double *values, double factor, size_t count)
{
    multiply(values, factor, count);
}

void sd_divide_numbers(double *values, double divisor, size_t count)
{
    if (divisor == 2)
        multiply(values, 0.5, count);
    else if (divisor != 1)
        divide(values, divisor, count);
}

size_t sd_round_numbers(const sd_float_path *path, const double *values, sd_dtype dtype,
                        void *output, size_t count)
{
    /* A number that is cut to 13 bits, with the last one set if it is inexact, is exactly a float.
     * It lies on the same side of every tie between two 16-bit floats as before. */
    static const uint64_t beyond_13_bits = (UINT64_C(1) << 40) - 1;
    size_t overflows = 0;
    if (dtype == SD_FLOAT64) {
        memcpy(output, values, count * sizeof *values);
    } else if (dtype == SD_FLOAT32) {
        to_floats(output, values, 0, count);
    } else {
        for (size_t done = 0; done < count; done += BATCH) {
            float floats[BATCH];
            size_t part = sd_min(count - done, BATCH);
            to_floats((char *)floats, values + done, beyond_13_bits, part);
            overflows += sd_cast(path, SD_FLOAT32, floats, dtype, (char *)output + 2 * done, part);
        }
    }
    return overflows;
}

void sd_add_product(float *values, const sd_row_product *product, size_t count)
{
    add_product(values, product, count);
}
