/* Arithmetic on runs of numbers, with the widest vectors that the CPU has. No multiplication is
 * fused with an addition and no sum is reordered, so every CPU gives the same bits. */
#ifndef SD_NUMERIC_ARITHMETIC_H
#define SD_NUMERIC_ARITHMETIC_H

#include "numeric/half.h"

#include <statedict/dtype.h>

/* Whether sd_round_numbers() can give this dtype: a float of 16, 32 or 64 bits. */
bool sd_can_round_to(sd_dtype dtype);

/* Sets each sum to -0.0, which leaves any number as it is when it is added. */
void sd_clear_sums(double *sums, size_t count);

/* sums[i] += factor * numbers[i]. The numbers have any plain dtype, and need not be aligned. */
void sd_add_numbers(const sd_float_path *path, double *sums, double factor, sd_dtype dtype,
                    const void *numbers, size_t count);

void sd_multiply(double *values, double factor, size_t count);
void sd_divide_numbers(double *values, double divisor, size_t count);

/* Rounds once, to nearest. The output need not be aligned. Returns how many overflow a 16-bit
 * dtype. */
size_t sd_round_numbers(const sd_float_path *path, const double *values, sd_dtype dtype,
                        void *output, size_t count);

/* A row vector times a matrix, whose rows lie stride floats apart. */
typedef struct sd_row_product {
    const float *row;
    const float *matrix;
    size_t depth; /* the length of the row */
    size_t stride;
    float scale;
} sd_row_product;

/* Adds the first count numbers of the scaled product to values. */
void sd_add_product(float *values, const sd_row_product *product, size_t count);

#endif
