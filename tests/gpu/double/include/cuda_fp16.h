/* A test double of CUDA's float16: the part that the kernels use. */
#ifndef SD_DOUBLE_CUDA_FP16_H
#define SD_DOUBLE_CUDA_FP16_H

#include "numeric/decode.h"

#define __ushort_as_half(bits) (bits)
#define __half2float sd_from_float16

#endif
