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

/* C has no conversion from what dlsym() gives to a function. */
#define SD_LOOK_UP(function, library, name) \
    memcpy((void *)&(function), (void *)&(void *){dlsym(library, name)}, sizeof(void *))

/* Starts the driver, and fails unless it sees a GPU. */
sd_outcome sd_cuda_count(int *count);

sd_outcome sd_cuda_current(int *device);

/* -1 unless the byte is in a GPU's memory. */
int sd_cuda_device_of(const void *byte);

/* A device that has hung cannot be entered again. */
void sd_cuda_give_up(int device);
bool sd_cuda_any_hung(void);

/* Makes a device current. Call sd_cuda_leave() afterwards, whatever the result. */
sd_outcome sd_cuda_enter(sd_visit *visit, int device);
void sd_cuda_leave(const sd_visit *visit);

#endif
