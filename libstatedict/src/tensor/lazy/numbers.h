/* What the lazy tensors that calculate in float64 share. Their block starts with a sd_batch. */
#ifndef SD_TENSOR_LAZY_NUMBERS_H
#define SD_TENSOR_LAZY_NUMBERS_H

#include "numeric/arithmetic.h"
#include "tensor/lazy/computed.h"

/* Enough for an efficient read, and little enough for the CPU's cache. */
enum { SD_BATCH = 16 << 10 };

typedef struct sd_batch {
    double values[SD_BATCH];
    uint8_t stored[SD_BATCH * sizeof(double)];
} sd_batch;

/* Sets values to count of an input's elements, at most SD_BATCH. */
static inline sd_status sd_read_values(sd_computed_reader *reader, const sd_float_path *path,
                                       size_t input, uint64_t first, size_t count, double *values,
                                       sd_error *err)
{
    uint8_t *stored = ((sd_batch *)reader->block)->stored;
    sd_status status = sd_computed_read(reader, input, first, count, stored, err);
    sd_clear_sums(values, count);
    if (status == SD_OK)
        sd_add_numbers(path, values, 1, reader->of->inputs[input]->dtype, stored, count);
    return status;
}

#endif
