/* A tensor that is compacted or cast as it is read, so that this costs no memory and happens in the
 * one pass that writes it. */
#ifndef SD_TENSOR_LAZY_CONVERTED_H
#define SD_TENSOR_LAZY_CONVERTED_H

#include "base/work.h"
#include "tensor/tensor.h"

/* The elements of a tensor that has data, row-major and little-endian. dtype is its own, or one
 * that sd_cast() can give. Where the storage holds them in that form the result is a plain range,
 * which the kernel can copy. NULL if memory ran out. */
sd_bytes *sd_convert_bytes(const sd_tensor *tensor, sd_dtype dtype);

/* How many of a tensor's elements became infinite in the cast that made its storage, or so far in
 * the sum that did; otherwise 0. */
sd_status sd_count_overflows(uint64_t *count, const sd_tensor *tensor, sd_work *work,
                             sd_error *err);

#endif
