/* Tensors that are stored as other tensors; see torch/composite.h. */
#ifndef SD_TENSOR_LAYOUT_H
#define SD_TENSOR_LAYOUT_H

#include "tensor/tensor.h"

enum { SD_MOST_PARTS = 4 };
enum { SD_DEFAULT_RAGGED_DIMENSION = 1 }; /* PyTorch's */

typedef struct sd_composite {
    sd_layout layout;
    size_t part_count;
    const sd_tensor *parts[SD_MOST_PARTS];
    int64_t ragged_dimension; /* of a jagged tensor */
    const sd_node *call;
} sd_composite;

/* Whether the file's bytes behind a tensor include that storage's. */
bool sd_tensor_uses_storage(const sd_tensor *tensor, const sd_storage *storage);

static inline bool sd_is_nested(const sd_tensor *tensor)
{
    return sd_tensor_layout(tensor) == SD_NESTED || sd_tensor_layout(tensor) == SD_JAGGED;
}

static inline bool sd_is_sparse(const sd_tensor *tensor)
{
    return sd_tensor_layout(tensor) != SD_STRIDED && !sd_is_nested(tensor);
}

#endif
