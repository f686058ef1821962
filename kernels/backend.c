/* The module's table, and the part of it that deals with devices and their memory. */
#include "blas.h"

#include <stdio.h>

static sd_outcome describe(int device, sd_device_facts *facts)
{
    struct cudaDeviceProp properties;
    sd_outcome outcome = SD_CUDA(cudaGetDeviceProperties, &properties, device);
    if (outcome.trouble)
        return outcome;
    /* cuBLAS promises equal bits for one release, architecture and number of multiprocessors. */
    uint32_t release = 0;
    uint32_t multiprocessors = (uint32_t)properties.multiProcessorCount;
    outcome = sd_blas_release(&release);
    *facts = (sd_device_facts){.design = {(uint32_t)properties.major, (uint32_t)properties.minor,
                                          multiprocessors, release},
                               .multiprocessors = multiprocessors};
    snprintf(facts->model, sizeof facts->model, "%s", properties.name);
    snprintf(facts->bus, sizeof facts->bus, "%04x:%02x:%02x.0", (unsigned)properties.pciDomainID,
             (unsigned)properties.pciBusID, (unsigned)properties.pciDeviceID);
    return outcome;
}

static sd_outcome free_memory(int device, size_t *size)
{
    size_t total;
    sd_visit visit;
    sd_outcome outcome = sd_cuda_enter(&visit, device);
    if (!outcome.trouble)
        outcome = SD_CUDA(cudaMemGetInfo, size, &total);
    sd_cuda_leave(&visit);
    return outcome;
}

/* The caller's own work may take any time, so this one wait has no deadline. */
static sd_outcome adopt(const void *memory, size_t size, int *device)
{
    *device = sd_cuda_device_of(memory);
    if (*device < 0 || sd_cuda_device_of((const char *)memory + size - 1) != *device)
        return (sd_outcome){.trouble = SD_TROUBLE_FOREIGN_POINTER};
    sd_visit visit;
    sd_outcome outcome = sd_cuda_enter(&visit, *device);
    if (!outcome.trouble)
        outcome = sd_cuda_outcome(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    sd_cuda_leave(&visit);
    return outcome;
}

/* Access stays enabled, as PyTorch leaves it: the caller may rely on it too. */
static sd_outcome connect(int from, int to, bool *direct)
{
    int possible = 0;
    *direct = from == to;
    if (from == to)
        return (sd_outcome){0};
    sd_visit visit;
    sd_outcome outcome = sd_cuda_enter(&visit, from);
    if (!outcome.trouble)
        outcome = SD_CUDA(cudaDeviceCanAccessPeer, &possible, from, to);
    if (!outcome.trouble && possible) {
        cudaError_t error = cudaDeviceEnablePeerAccess(to, 0);
        outcome = sd_cuda_outcome(error, "cudaDeviceEnablePeerAccess");
        *direct = error == cudaSuccess || error == cudaErrorPeerAccessAlreadyEnabled;
        if (*direct || error == cudaErrorTooManyPeers || error == cudaErrorPeerAccessUnsupported)
            outcome = (sd_outcome){0};
    }
    sd_cuda_leave(&visit);
    return outcome;
}

static sd_outcome allocate(int device, size_t size, bool pinned, void **memory)
{
    sd_visit visit;
    sd_outcome outcome = sd_cuda_enter(&visit, device);
    if (!outcome.trouble)
        outcome = pinned ? SD_CUDA(cudaHostAlloc, memory, size, cudaHostAllocDefault)
                         : SD_CUDA(cudaMalloc, memory, size);
    sd_cuda_leave(&visit);
    if (outcome.trouble)
        *memory = NULL;
    return outcome;
}

static void release(int device, void *memory, bool pinned)
{
    sd_visit visit = {0};
    if (!sd_cuda_any_hung() && !sd_cuda_enter(&visit, device).trouble)
        (void)(pinned ? SD_CUDA(cudaFreeHost, memory) : SD_CUDA(cudaFree, memory));
    sd_cuda_leave(&visit);
}

SD_API const sd_backend sd_cuda_backend = {
    .version = SD_BACKEND_VERSION,
    .count = sd_cuda_count,
    .current = sd_cuda_current,
    .describe = describe,
    .free_memory = free_memory,
    .adopt = adopt,
    .connect = connect,
    .allocate = allocate,
    .release = release,
    .open = sd_stream_open,
    .close = sd_stream_close,
    .wait = sd_stream_wait,
    .upload = sd_stream_upload,
    .download = sd_stream_download,
    .send = sd_stream_send,
    .fill = sd_stream_fill,
    .multiply = sd_blas_multiply,
    .launch = sd_stream_launch,
    .compare = sd_stream_compare,
    .checksum = sd_stream_checksum,
    .sweep = sd_stream_sweep,
    .multiply_matrices = sd_blas_multiply_matrices,
};
