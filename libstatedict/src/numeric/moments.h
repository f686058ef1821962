/* The range, mean and spread of a run of numbers, in one pass. Every CPU gives the same bits. */
#ifndef SD_NUMERIC_MOMENTS_H
#define SD_NUMERIC_MOMENTS_H

#include <statedict/dtype.h>

/* A zeroed one is empty. The last four fields are those of the finite numbers. */
typedef struct sd_moments {
    uint64_t finite;
    uint64_t zeros;
    uint64_t nans;
    uint64_t infinities;
    double min;
    double max;
    long double mean;
    long double spread; /* the sum of the squared distances from the mean */
} sd_moments;

/* The dtype is that of plain numbers, which need not be aligned. */
void sd_moments_add(sd_moments *moments, sd_dtype dtype, const void *numbers, size_t count);

void sd_moments_merge(sd_moments *moments, const sd_moments *other);

#endif
