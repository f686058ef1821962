/* Stored numbers as floats and doubles. The input need not be aligned, and its dtype is that of a
 * plain number: see sd_dtype_info.scalar. */
#ifndef SD_NUMERIC_WIDEN_H
#define SD_NUMERIC_WIDEN_H

#include <statedict/dtype.h>

void sd_to_floats(sd_dtype dtype, const void *input, size_t count, float *output);
void sd_to_doubles(sd_dtype dtype, const void *input, size_t count, double *output);

/* The same as floats, which may be unaligned: the input itself if it has them, or else room. NULL
 * unless the dtype is a floating-point one that a float holds exactly. */
const void *sd_as_floats(sd_dtype dtype, const void *input, size_t count, float *room);

#endif
