/* How far apart two runs of numbers are, as vectors. Every CPU gives the same bits. */
#ifndef SD_NUMERIC_DISTANCE_H
#define SD_NUMERIC_DISTANCE_H

#include <statedict/dtype.h>

/* A zeroed one is empty. A NaN or an infinity on either side spoils it for good. */
typedef struct sd_distance {
    long double gaps; /* the sum of (a - b) squared */
    long double aa;
    long double bb;
    long double ab;
} sd_distance;

/* Both dtypes are those of plain numbers, which need not be aligned. */
void sd_distance_add(sd_distance *distance, sd_dtype dtype_a, const void *a, sd_dtype dtype_b,
                     const void *b, size_t count);

void sd_distance_merge(sd_distance *distance, const sd_distance *other);

/* Each is NaN where it is undefined. */
double sd_relative_distance(const sd_distance *distance);
double sd_cosine(const sd_distance *distance);

#endif
