/* A tensor that is stored as boxes, which may cut it along any of its dimensions. */
#ifndef SD_TENSOR_LAZY_ASSEMBLED_H
#define SD_TENSOR_LAZY_ASSEMBLED_H

#include "tensor/tensor.h"

typedef struct sd_chunk {
    const sd_tensor *tensor; /* has data, is not empty, and has the whole's dtype and rank */
    const int64_t *offsets;  /* of its first element within the whole */
    int64_t sort_key;        /* sd_check_chunks()'s own */
} sd_chunk;

/* Says why the chunks do not cover the whole exactly once, or returns NULL. It reorders them. */
const char *sd_check_chunks(const sd_tensor *whole, sd_chunk *chunks, size_t count);

/* The elements of a row-major whole, from chunks that passed the check. NULL if memory ran out. */
sd_bytes *sd_assemble(const sd_tensor *whole, const sd_chunk *chunks, size_t count);

#endif
