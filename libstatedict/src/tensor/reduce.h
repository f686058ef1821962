/* Sums along one dimension of a tensor, in float64. These read the tensor at once. */
#ifndef SD_TENSOR_REDUCE_H
#define SD_TENSOR_REDUCE_H

#include "tensor/tensor.h"

/* A tensor's shape as three sizes: all before one dimension, that one, and all after it. */
typedef struct sd_axis {
    uint64_t outer;
    uint64_t size;
    uint64_t inner;
} sd_axis;

/* With dim equal to the rank, the whole tensor is one slice. */
sd_axis sd_axis_of(const sd_tensor *tensor, size_t dim);

/* Each gives memory that the caller frees, whatever the result. The tensors have plain numbers. */

/* All elements. It checks their CRC, which the other two leave to a later reader. */
sd_status sd_read_doubles(double **out, const sd_tensor *tensor, sd_error *err);

/* The sum of the slices along dim: outer * inner numbers. */
sd_status sd_sum_slices(double **out, const sd_tensor *tensor, size_t dim, sd_error *err);

/* The dot product of each of those slices with a vector of outer * inner numbers. */
sd_status sd_multiply_slices(double **out, const sd_tensor *tensor, size_t dim,
                             const double *vector, sd_error *err);

#endif
