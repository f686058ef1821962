/* Changes the dtype of floating-point numbers, with the results of PyTorch's Tensor.to(). */
#ifndef SD_NUMERIC_CAST_H
#define SD_NUMERIC_CAST_H

#include "numeric/half.h"

#include <statedict/dtype.h>

/* from is any dtype of real numbers, and to is another, a float of 16, 32 or 64 bits. Returns how
 * many finite numbers became infinite. */
size_t sd_cast(const sd_float_path *path, sd_dtype from, const void *input, sd_dtype to,
               void *output, size_t count);

#endif
