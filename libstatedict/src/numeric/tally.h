/* Counts and measures the elements in which two runs of numbers differ. */
#ifndef SD_NUMERIC_TALLY_H
#define SD_NUMERIC_TALLY_H

#include <statedict/dtype.h>

typedef struct sd_tolerance {
    bool applies;
    double rtol;
    double atol;
} sd_tolerance;

/* The fields mean what they do in sd_difference, except that an absent maximum is negative. */
typedef struct sd_tally {
    uint64_t count;
    uint64_t first_index;
    uint64_t nonfinite;
    uint64_t tolerated;
    double max_abs;
    double max_rel;
} sd_tally;

#define SD_EMPTY_TALLY ((sd_tally){.first_index = UINT64_MAX, .max_abs = -1, .max_rel = -1})

/* Adds count elements of each side, the first of which has the given index. */
void sd_tally_add(sd_tally *tally, sd_dtype dtype, const void *a, const void *b, size_t count,
                  uint64_t index, const sd_tolerance *tolerance);

/* The same for floats of two dtypes, by value: all NaNs are equal, and so are both zeros. */
void sd_tally_add_values(sd_tally *tally, sd_dtype dtype_a, const void *a, sd_dtype dtype_b,
                         const void *b, size_t count, uint64_t index,
                         const sd_tolerance *tolerance);

void sd_tally_merge(sd_tally *tally, const sd_tally *other);

#endif
