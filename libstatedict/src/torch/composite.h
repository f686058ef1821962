/* Tensors that PyTorch rebuilds from other tensors: sparse ones, nested ones, and those of devices
 * without storages, such as xla.
 *
 * Each is a strided tensor to whatever reads its elements: a sparse one has a storage with its
 * dense form, and a nested one is its flat buffer. A file gets the original call, with the parts.
 */
#ifndef SD_TORCH_COMPOSITE_H
#define SD_TORCH_COMPOSITE_H

#include "checkpoint/checkpoint.h"

enum { SD_MOST_PARTS = 4 };

typedef struct sd_composite {
    sd_layout layout;
    size_t part_count;
    const sd_tensor *parts[SD_MOST_PARTS];
    int64_t ragged_dimension; /* of a jagged tensor */
    const sd_node *call;
} sd_composite;

/* Fills a zeroed tensor if the node is such a call, and one that this version can read. Otherwise
 * it leaves tensor->composite NULL, and the node stays an object with tensors in it. False if
 * memory ran out. */
bool sd_read_composite(sd_tensor *tensor, sd_checkpoint *checkpoint, const sd_node *node);

/* Takes the device anew from the parts or the call, after those were edited. */
void sd_composite_follow_device(const sd_tensor *tensor);

/* Whether the file's bytes behind a tensor include that storage's. */
bool sd_tensor_uses_storage(const sd_tensor *tensor, const sd_storage *storage);

/* Whether two tensors have one layout, and parts that are equal bit for bit. With shapes_only, the
 * part that holds the values does not count. */
sd_status sd_same_parts(bool *same, const sd_tensor *a, const sd_tensor *b, bool shapes_only,
                        sd_error *err);

static inline bool sd_is_nested(const sd_tensor *tensor)
{
    return sd_tensor_layout(tensor) == SD_NESTED || sd_tensor_layout(tensor) == SD_JAGGED;
}

static inline bool sd_is_sparse(const sd_tensor *tensor)
{
    return sd_tensor_layout(tensor) != SD_STRIDED && !sd_is_nested(tensor);
}

#endif
