/* The dense form of a sparse tensor, as to_dense() gives it: zeros, to which each stored entry is
 * added in turn. */
#ifndef SD_TENSOR_LAZY_SPARSE_H
#define SD_TENSOR_LAZY_SPARSE_H

#include "tensor/tensor.h"

typedef struct sd_sparse {
    const sd_tensor *dense; /* gives the shape, and row-major strides */
    const sd_tensor *values;
    const sd_tensor *indices;    /* all of them for COO; otherwise those that are not compressed */
    const sd_tensor *compressed; /* NULL for COO */
    bool by_column;
    bool blocked;
} sd_sparse;

/* Whether entries of this dtype can be added up. */
bool sd_sparse_supports(sd_dtype dtype);

/* Whether the parts' shapes and dtypes fit each other. Indices are checked when they are read. */
bool sd_sparse_fits(const sd_sparse *sparse);

/* NULL if memory ran out. */
sd_bytes *sd_densify(const sd_sparse *sparse);

#endif
