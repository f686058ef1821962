/* Working on a device without disturbing the calling thread, and what CUDA's errors mean. */
#ifndef SD_KERNELS_CONTEXT_H
#define SD_KERNELS_CONTEXT_H

#include "launch.h"

/* The driver's context that was current before. */
typedef struct sd_visit {
    struct CUctx_st *previous;
    bool entered;
} sd_visit;

sd_outcome sd_cuda_outcome(cudaError_t error, const char *call);

#define SD_CUDA(function, ...) sd_cuda_outcome(function(__VA_ARGS__), #function)

/* Starts the driver, and fails unless it sees a GPU. */
sd_outcome sd_cuda_count(int *count);

sd_outcome sd_cuda_current(int *device);

/* The first only notes what is current; the second also makes a device current. Call
 * sd_cuda_leave() after either, whatever the result. */
sd_outcome sd_cuda_remember(sd_visit *visit);
sd_outcome sd_cuda_enter(sd_visit *visit, int device);
void sd_cuda_leave(const sd_visit *visit);

#endif
