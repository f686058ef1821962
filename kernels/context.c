/* What is saved and restored is the driver's context, not the runtime's device number. A thread
 * that has used no GPU reports device 0, and going back to that with cudaSetDevice() would create a
 * context there: it costs hundreds of megabytes, and fails if another process has that GPU to
 * itself. */
#include "context.h"

#include <pthread.h>

enum { ENTRY_POINT_VERSION = 12000 };

/* Looked up at run time, so that the module loads on a machine without a driver. */
static struct {
    pthread_once_t once;
    cudaError_t error;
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

static cudaError_t find_entry_point(const char *name, void *function)
{
    void *address = NULL;
    enum cudaDriverEntryPointQueryResult found;
#if CUDART_VERSION >= 13000
    cudaError_t error = cudaGetDriverEntryPointByVersion(name, &address, ENTRY_POINT_VERSION,
                                                         cudaEnableDefault, &found);
#else
    cudaError_t error = cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, &found);
#endif
    memcpy(function, &address, sizeof address);
    return error == cudaSuccess && !address ? cudaErrorInsufficientDriver : error;
}

static void find_entry_points(void)
{
    driver.error = find_entry_point("cuCtxGetCurrent", &driver.get_context);
    if (driver.error == cudaSuccess)
        driver.error = find_entry_point("cuCtxSetCurrent", &driver.set_context);
}

sd_outcome sd_cuda_count(int *count)
{
    cudaError_t error = cudaGetDeviceCount(count);
    if (error != cudaSuccess || *count == 0)
        return sd_cuda_outcome(error != cudaSuccess ? error : cudaErrorNoDevice,
                               "cudaGetDeviceCount");
    pthread_once(&driver.once, find_entry_points);
    return sd_cuda_outcome(driver.error, "cudaGetDriverEntryPoint");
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
