/* A tensor whose slices are scaled to given lengths, as weight norm and DoRA do. */
#ifndef SD_TENSOR_LAZY_NORMALIZED_H
#define SD_TENSOR_LAZY_NORMALIZED_H

#include "tensor/reduce.h"

/* Each slice along the axis, times its magnitude over its Euclidean norm. That is worked out in
 * float64, and rounded once to dtype. NULL if memory ran out. */
sd_bytes *sd_normalize_bytes(const sd_tensor *tensor, const sd_tensor *magnitudes, sd_axis axis,
                             sd_dtype dtype);

#endif
