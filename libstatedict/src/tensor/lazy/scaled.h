/* A tensor times factors that each serve a block of it: a mask, or the scales of float8. */
#ifndef SD_TENSOR_LAZY_SCALED_H
#define SD_TENSOR_LAZY_SCALED_H

#include "tensor/tensor.h"

/* The tensor is a series of matrices, and the factors are a grid for each. The last blocks of a
 * matrix may be smaller. */
typedef struct sd_blocks {
    uint64_t rows;
    uint64_t columns;
    uint64_t block_rows;
    uint64_t block_columns;
} sd_blocks;

static inline uint64_t sd_block_count(uint64_t size, uint64_t block_size)
{
    return size / block_size + (size % block_size != 0);
}

/* The product in float64, rounded once to dtype. NULL if memory ran out. */
sd_bytes *sd_scale_bytes(const sd_tensor *tensor, const sd_tensor *factors, sd_blocks blocks,
                         sd_dtype dtype);

#endif
