/* What is saved and restored is the driver's context, not the runtime's device number. A thread
 * that has used no GPU reports device 0, and going back to that with cudaSetDevice() would create a
 * context there: it costs hundreds of megabytes, and fails if another process has that GPU to
 * itself. */
#include "context.h"

#include <dlfcn.h>
#include <pthread.h>

#ifndef SD_DRIVER_LIBRARY
#define SD_DRIVER_LIBRARY "libcuda.so.1"
#endif

/* Looked up at run time, so that the module loads on a machine without a driver. */
static struct {
    pthread_once_t once;
    int (*get_context)(struct CUctx_st **context);
    int (*set_context)(struct CUctx_st *context);
} driver = {.once = PTHREAD_ONCE_INIT};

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
    void *get = dlsym(library, "cuCtxGetCurrent");
    void *set = dlsym(library, "cuCtxSetCurrent");
    memcpy((void *)&driver.get_context, (void *)&get, sizeof get);
    memcpy((void *)&driver.set_context, (void *)&set, sizeof set);
    dlclose(library);
}

sd_outcome sd_cuda_count(int *count)
{
    cudaError_t error = cudaGetDeviceCount(count);
    if (error != cudaSuccess || *count == 0)
        return sd_cuda_outcome(error != cudaSuccess ? error : cudaErrorNoDevice,
                               "cudaGetDeviceCount");
    pthread_once(&driver.once, find_entry_points);
    if (driver.get_context && driver.set_context)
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

sd_outcome sd_cuda_remember(sd_visit *visit)
{
    sd_outcome outcome = get_context(&visit->previous);
    visit->entered = !outcome.trouble;
    return outcome;
}

sd_outcome sd_cuda_enter(sd_visit *visit, int device)
{
    sd_outcome outcome = sd_cuda_remember(visit);
    return outcome.trouble ? outcome : SD_CUDA(cudaSetDevice, device);
}

void sd_cuda_leave(const sd_visit *visit)
{
    if (visit->entered)
        (void)driver.set_context(visit->previous);
}
