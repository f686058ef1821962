/* Moves a tensor's elements without reading them. A result is a view where that can be, so a chain
 * of these costs one copy. The caller has checked dimensions and sizes; see pool.h for the rest. */
#ifndef SD_TENSOR_LAZY_REARRANGED_H
#define SD_TENSOR_LAZY_REARRANGED_H

#include "tensor/lazy/pool.h"

const sd_tensor *sd_swap_dimensions(sd_pool *pool, const sd_tensor *tensor, size_t a, size_t b);

/* The dimension holds groups of equal size. The result has a range of each. */
const sd_tensor *sd_narrow(sd_pool *pool, const sd_tensor *tensor, size_t dim, int64_t groups,
                           int64_t start, int64_t size);

/* The reverse. The parts have one dtype, and one shape but for dim. */
const sd_tensor *sd_join(sd_pool *pool, const sd_tensor *const *parts, size_t count, size_t dim,
                         int64_t groups);

/* One slice, without the dimension. */
const sd_tensor *sd_take_slice(sd_pool *pool, const sd_tensor *tensor, size_t dim, int64_t index);

/* Repeats the tensor along a new dimension. */
const sd_tensor *sd_repeat(sd_pool *pool, const sd_tensor *tensor, size_t dim, int64_t times);

/* Takes the dimension as a series of matrices of this size, and transposes each. */
const sd_tensor *sd_interleave(sd_pool *pool, const sd_tensor *tensor, size_t dim, int64_t rows,
                               int64_t columns);

#endif
