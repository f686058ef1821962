/* The driver, its GPUs and each thread's context. */
#include "machine.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct CUctx_st {
    int gpu;
    unsigned peers;
};

double_counters counters;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st contexts[DOUBLE_MAX_GPUS];
static int resources;
static _Thread_local struct CUctx_st *current;
static _Thread_local int last_chosen; /* what the runtime may report without a context */

void lock_machine(void)
{
    pthread_mutex_lock(&lock);
}

void unlock_machine(void)
{
    pthread_mutex_unlock(&lock);
}

void double_refuse(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("CUDA double: ", stderr);
    vfprintf(stderr, format, args);
    fputs("\n", stderr);
    va_end(args);
    abort();
}

double_counters double_count(void)
{
    return counters;
}

void double_note_atomic(void)
{
    counters.atomics++;
}

void *duplicate(const void *data, size_t size)
{
    void *copy = malloc(size);
    if (!copy)
        double_refuse("the host is out of memory");
    return memcpy(copy, data, size);
}

void count_resources(int change)
{
    resources += change;
}

__attribute__((destructor)) static void check_for_leaks(void)
{
    if (resources != 0 && !has_hung())
        double_refuse("%d streams, handles or allocations were never freed", resources);
}

bool is_set_for(const char *variable, int gpu, uint64_t count)
{
    const char *value = getenv(variable);
    char *rest;
    if (!value || strtol(value, &rest, 10) != gpu)
        return false;
    return *rest != ':' || strtoull(rest + 1, NULL, 10) == count;
}

/* As CUDA does, it stops at the first entry that is no GPU. */
static int list_visible(int gpus[DOUBLE_MAX_GPUS])
{
    const char *number = getenv("DOUBLE_GPUS");
    long all = number ? strtol(number, NULL, 10) : 3;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    int count = 0;
    while (count < all && count < DOUBLE_MAX_GPUS) {
        char *rest = NULL;
        long gpu = list ? strtol(list, &rest, 10) : count;
        if ((list && rest == list) || gpu < 0 || gpu >= all)
            break;
        gpus[count++] = (int)gpu;
        list = rest && *rest == ',' ? rest + 1 : rest;
    }
    return count;
}

int gpu_of_ordinal(int device)
{
    int gpus[DOUBLE_MAX_GPUS];
    if (device < 0 || device >= list_visible(gpus))
        double_refuse("there is no device %d", device);
    return gpus[device];
}

int ordinal_of_gpu(int gpu)
{
    int device = 0;
    while (gpu_of_ordinal(device) != gpu)
        device++;
    return device;
}

int current_gpu(const char *call)
{
    if (!current)
        double_refuse("%s is called with no device current", call);
    return current->gpu;
}

static bool driver_is(const char *state)
{
    const char *value = getenv("DOUBLE_DRIVER");
    return value && strcmp(value, state) == 0;
}

cudaError_t cudaDriverGetVersion(int *version)
{
    *version = driver_is("none") ? 0 : driver_is("old") ? 11080 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    int gpus[DOUBLE_MAX_GPUS];
    if (driver_is("none") || driver_is("old"))
        return cudaErrorInsufficientDriver;
    *count = list_visible(gpus);
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

int cuCtxGetCurrent(struct CUctx_st **context)
{
    *context = current;
    return 0;
}

int cuCtxSetCurrent(struct CUctx_st *context)
{
    current = context;
    return 0;
}

cudaError_t cudaGetLastError(void)
{
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorECCUncorrectable ? "uncorrectable ECC error encountered" : "an error";
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    int gpu = gpu_of_ordinal(device);
    bool unlike = is_set_for("DOUBLE_UNLIKE", gpu, 0);
    *properties = (struct cudaDeviceProp){
        .major = unlike ? 8 : 9, .multiProcessorCount = 1, .pciBusID = 0x10 + gpu};
    snprintf(properties->name, sizeof properties->name, "Test Double %c", unlike ? 'B' : 'A');
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    struct cudaDeviceProp all;
    cudaGetDeviceProperties(&all, device);
    *value = attribute == cudaDevAttrComputeCapabilityMajor ? all.major : all.minor;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
    *device = current ? ordinal_of_gpu(current->gpu) : last_chosen;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    int gpu = gpu_of_ordinal(device);
    if (is_set_for("DOUBLE_BUSY", gpu, 0))
        double_refuse("a context is made on GPU %d, which another process owns", gpu);
    lock_machine();
    if (!(counters.contexts >> gpu & 1))
        contexts[gpu].gpu = gpu;
    counters.contexts |= 1U << gpu;
    unlock_machine();
    current = &contexts[gpu];
    last_chosen = device;
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *possible, int device, int peer)
{
    *possible = gpu_of_ordinal(device) != gpu_of_ordinal(peer) && !getenv("DOUBLE_NO_PEERS");
    return cudaSuccess;
}

bool has_peer_access(int from, int to)
{
    return contexts[from].peers >> to & 1;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags)
{
    int from = current_gpu(__func__);
    int to = gpu_of_ordinal(peer);
    if (flags != 0 || from == to || getenv("DOUBLE_NO_PEERS"))
        double_refuse("GPU %d cannot be given access to GPU %d", from, to);
    lock_machine();
    bool had = has_peer_access(from, to);
    contexts[from].peers |= 1U << to;
    unlock_machine();
    return had ? cudaErrorPeerAccessAlreadyEnabled : cudaSuccess;
}
