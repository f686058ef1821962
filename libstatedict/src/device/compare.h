/* Compares tensors where they lie, on GPUs. */
#ifndef SD_DEVICE_COMPARE_H
#define SD_DEVICE_COMPARE_H

#include "compare/pair/comparer.h"
#include "device/comparison.h"

extern const sd_comparer sd_gpu_comparer;

/* All but the operands' data and the tallies. The tensors agree in dtype and shape. */
void sd_describe_comparison(sd_comparison_job *job, const sd_tensor *a, const sd_tensor *b,
                            const sd_tolerance *tolerance);

/* From SD_TALLIES of a device's to one of the host's. */
sd_tally sd_sum_tallies(const sd_device_tally *tallies);

#endif
