/* A matrix plus the product of two thin ones, as LoRA adds it. */
#ifndef SD_TENSOR_LAZY_LOW_RANK_H
#define SD_TENSOR_LAZY_LOW_RANK_H

#include "tensor/tensor.h"

/* weight + scale * left * right. Each tensor counts as a matrix, with its first dimension as the
 * rows. None is empty, and sd_can_round_to() all dtypes. The sum is made in float32, or in float64
 * for a weight of that dtype, which the result then has too. A reader holds all of right, as
 * float32. NULL if memory ran out. */
sd_bytes *sd_add_low_rank(const sd_tensor *weight, const sd_tensor *left, const sd_tensor *right,
                          double scale, sd_dtype dtype);

#endif
