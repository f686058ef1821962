/* Collects the elements of a strided tensor in row-major order, reading its storage in few, dense
 * pieces. */
#ifndef SD_TENSOR_GATHER_H
#define SD_TENSOR_GATHER_H

#include "tensor/tensor.h"

/* Copies count elements from the row-major index first, as they are stored. */
sd_status sd_gather(const sd_tensor *tensor, sd_cursor *cursor, uint64_t first, uint64_t count,
                    void *output, sd_error *err);

#endif
