/* What is saved and restored is the driver's context, not the runtime's device number. A thread
 * that has used no GPU reports device 0, and going back to that with cudaSetDevice() would create a
 * context there: it costs hundreds of megabytes, and fails if another process has that GPU to
 * itself. */
#include "context.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#ifndef SD_DRIVER_LIBRARY
#define SD_DRIVER_LIBRARY "libcuda.so.1"
#endif

/* Looked up at run time, so that the module loads on a machine without a driver. */
static struct {
    pthread_once_t once;
    int (*get_context)(struct CUctx_st **context);
    int (*set_context)(struct CUctx_st *context);
    int (*get_attributes)(unsigned count, int *attributes, void **values, uint64_t address);
} driver = {.once = PTHREAD_ONCE_INIT};

enum { MOST_DEVICES = 1024 };

static atomic_bool hung[MOST_DEVICES];
static atomic_bool any_hung;

static sd_trouble trouble_of(cudaError_t error)
{
    int version = 0;
    switch (error) {
    case cudaErrorInsufficientDriver:
        return cudaDriverGetVersion(&version) == cudaSuccess && version > 0 ? SD_TROUBLE_OLD_DRIVER
                                                                            : SD_TROUBLE_NO_DRIVER;
    case cudaErrorStubLibrary:
        return SD_TROUBLE_NO_DRIVER;
    case cudaErrorUnsupportedPtxVersion:
        return SD_TROUBLE_OLD_DRIVER;
    case cudaErrorNoDevice:
        return SD_TROUBLE_NO_DEVICE;
    case cudaErrorNoKernelImageForDevice:
        return SD_TROUBLE_NO_CODE;
    case cudaErrorMemoryAllocation:
        return SD_TROUBLE_MEMORY;
    default:
        return SD_TROUBLE_OTHER;
    }
}

sd_outcome sd_cuda_outcome(cudaError_t error, const char *call)
{
    if (error == cudaSuccess)
        return (sd_outcome){0};
    /* Otherwise the runtime would keep the error for a later call to stumble on. */
    (void)cudaGetLastError();
    return (sd_outcome){trouble_of(error), call, cudaGetErrorString(error)};
}

/* The runtime has loaded the driver by now. Its own cudaGetDriverEntryPoint() is of no use: that
 * fails if the driver is of an earlier minor version, with which all else works. */
static void find_entry_points(void)
{
    void *library = dlopen(SD_DRIVER_LIBRARY, RTLD_LAZY | RTLD_NODELETE);
    if (!library)
        return;
    SD_LOOK_UP(driver.get_context, library, "cuCtxGetCurrent");
    SD_LOOK_UP(driver.set_context, library, "cuCtxSetCurrent");
    SD_LOOK_UP(driver.get_attributes, library, "cuPointerGetAttributes");
    dlclose(library);
}

sd_outcome sd_cuda_count(int *count)
{
    cudaError_t error = cudaGetDeviceCount(count);
    if (error != cudaSuccess || *count == 0)
        return sd_cuda_outcome(error != cudaSuccess ? error : cudaErrorNoDevice,
                               "cudaGetDeviceCount");
    pthread_once(&driver.once, find_entry_points);
    if (driver.get_context && driver.set_context && driver.get_attributes)
        return (sd_outcome){0};
    return (sd_outcome){SD_TROUBLE_OTHER, "dlsym", "no context functions in " SD_DRIVER_LIBRARY};
}

static sd_outcome get_context(struct CUctx_st **context)
{
    /* The driver's errors have the numbers of their namesakes in the runtime. */
    return sd_cuda_outcome((cudaError_t)driver.get_context(context), "cuCtxGetCurrent");
}

sd_outcome sd_cuda_current(int *device)
{
    /* Without a context, the runtime may answer with the device that we last entered. */
    struct CUctx_st *context = NULL;
    sd_outcome outcome = get_context(&context);
    *device = 0;
    return context ? SD_CUDA(cudaGetDevice, device) : outcome;
}

/* The runtime's own question may make a context on device 0. The driver's needs none. */
int sd_cuda_device_of(const void *byte)
{
    enum { MEMORY_TYPE = 2, DEVICE_ORDINAL = 9, ON_DEVICE = 2 }; /* of cuda.h */
    unsigned type = 0;
    int device = -1;
    int failure = driver.get_attributes(2, (int[]){MEMORY_TYPE, DEVICE_ORDINAL},
                                        (void *[]){&type, &device}, (uintptr_t)byte);
    return !failure && type == ON_DEVICE ? device : -1;
}

void sd_cuda_give_up(int device)
{
    hung[device % MOST_DEVICES] = any_hung = true;
}

bool sd_cuda_any_hung(void)
{
    return any_hung;
}

static sd_outcome remember(sd_visit *visit)
{
    sd_outcome outcome = get_context(&visit->previous);
    visit->entered = !outcome.trouble;
    return outcome;
}

sd_outcome sd_cuda_enter(sd_visit *visit, int device)
{
    sd_outcome outcome = remember(visit);
    if (hung[device % MOST_DEVICES])
        return (sd_outcome){.trouble = SD_TROUBLE_HANG};
    return outcome.trouble ? outcome : SD_CUDA(cudaSetDevice, device);
}

void sd_cuda_leave(const sd_visit *visit)
{
    if (visit->entered)
        (void)driver.set_context(visit->previous);
}
