/* Compares tensors where they lie, on GPUs. */
#ifndef SD_DEVICE_COMPARE_H
#define SD_DEVICE_COMPARE_H

#include "compare/pair/comparer.h"

extern const sd_comparer sd_gpu_comparer;

#endif
