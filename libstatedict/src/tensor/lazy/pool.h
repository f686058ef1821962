/* Owns the views and lazy tensors that an edit makes on the way to its result. Equal work on equal
 * views gives the same bytes, so weights that were tied stay tied. A zeroed pool is empty.
 *
 * Each maker returns NULL if memory ran out or a tensor that it was given is NULL. */
#ifndef SD_TENSOR_LAZY_POOL_H
#define SD_TENSOR_LAZY_POOL_H

#include "base/map.h"
#include "tensor/tensor.h"

/* A view may gain this many dimensions. */
enum { SD_SPARE_DIMENSIONS = 2 };

typedef struct sd_pool {
    sd_arena arena;
    SD_VECTOR(sd_bytes *) held;
    sd_map known; /* by the work and its inputs: an index in results */
    SD_VECTOR(const sd_tensor **) results;
} sd_pool;

void sd_pool_free(sd_pool *pool);

/* A copy whose shape, strides and offset the caller may change. */
sd_tensor *sd_pool_view(sd_pool *pool, const sd_tensor *tensor);

/* A row-major tensor with the shape and device of like. It takes over bytes, which may be NULL. */
const sd_tensor *sd_pool_wrap(sd_pool *pool, const sd_tensor *like, sd_dtype dtype,
                              sd_bytes *bytes);

/* Where the result of some work on these inputs is kept. It holds NULL the first time. */
const sd_tensor **sd_pool_result(sd_pool *pool, const char *work, size_t dim,
                                 const sd_tensor *const *inputs, size_t count);

/* The same values, row-major in a storage that holds nothing else. */
const sd_tensor *sd_pool_compact(sd_pool *pool, const sd_tensor *tensor);

/* Whether both are the same elements of the same bytes. Either may be NULL. */
bool sd_same_view(const sd_tensor *a, const sd_tensor *b);

#endif
