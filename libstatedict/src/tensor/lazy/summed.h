/* A weighted sum of tensors of one shape. */
#ifndef SD_TENSOR_LAZY_SUMMED_H
#define SD_TENSOR_LAZY_SUMMED_H

#include "tensor/tensor.h"

/* The sum of factors[i] * terms[i], over divisor, in float64 and rounded once to the dtype of the
 * first term. That term is added last. The terms are all real or all complex, and sd_can_round_to()
 * the first one's numbers. NULL if memory ran out. */
sd_bytes *sd_sum_bytes(const sd_tensor *const *terms, const double *factors, size_t count,
                       double divisor);

#endif
