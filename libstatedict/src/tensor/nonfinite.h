/* Looks for NaN and infinity in a tensor. */
#ifndef SD_TENSOR_NONFINITE_H
#define SD_TENSOR_NONFINITE_H

#include "tensor/elements.h"

typedef struct sd_nonfinite {
    uint64_t nans;
    uint64_t infinities;
} sd_nonfinite;

bool sd_may_be_nonfinite(const sd_tensor *tensor);

/* Adds those in the bytes from start to end. block has SD_BLOCK_SIZE bytes. work may be NULL. */
sd_status sd_count_nonfinite(sd_nonfinite *sums, const sd_tensor *tensor, uint64_t start,
                             uint64_t end, void *block, sd_work *work, sd_error *err);

/* For a tensor from a listing, it is what the listing says. */
sd_status sd_tensor_is_finite(bool *finite, const sd_tensor *tensor, sd_error *err);

#endif
