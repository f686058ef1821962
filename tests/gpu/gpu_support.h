/* What the suites for GPUs share. Each is built for one module, real or double. */
#ifndef SD_TESTS_GPU_SUPPORT_H
#define SD_TESTS_GPU_SUPPORT_H

#include "support.h"

#include <cuda_runtime_api.h>

#define CUDA(call) ck_assert_int_eq(call, cudaSuccess)

/* Chooses the suite's module. Without a GPU, says why and ends the process as skipped. */
void require_gpu(void);

/* "cuda:N" for the last GPU, which is cuda:0 where there is only one. */
const char *last_gpu(void);

void fill_random(void *data, size_t size, uint64_t seed);

/* A checkpoint with one tensor of random bytes, at "t". */
sd_checkpoint *random_checkpoint(size_t size, uint64_t seed);

const sd_tensor *tensor_at(const sd_checkpoint *checkpoint, const char *path);

/* Both return their argument. */
sd_checkpoint *moved(sd_checkpoint *checkpoint, const char *spec);
sd_checkpoint *loaded(sd_checkpoint *checkpoint, const char *spec);

size_t count_differences(const sd_checkpoint *a, const sd_checkpoint *b);

#endif
