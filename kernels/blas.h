/* The matrix products. cuBLAS is loaded on first use, so all else works without it, and in
 * whichever of its major versions the machine has. */
#ifndef SD_KERNELS_BLAS_H
#define SD_KERNELS_BLAS_H

#include "stream.h"

sd_outcome sd_blas_release(uint32_t *release);
void sd_blas_multiply(sd_stream *stream, const sd_product *product);
bool sd_blas_multiply_matrices(sd_stream *stream, const sd_matrices *matrices);

/* The stream's device is current. */
void sd_blas_close(sd_stream *stream);

#endif
