#include "stream.h"

#include <cublas_v2.h>
#include <stdlib.h>

struct sd_stream {
    int device;
    cudaStream_t handle;
    cublasHandle_t blas; /* made on first use; cuBLAS is reproducible with a handle per stream */
    sd_outcome failure;
};

/* True if there was no failure so far. */
static bool note(sd_stream *stream, sd_outcome outcome)
{
    if (!stream->failure.trouble)
        stream->failure = outcome;
    return !stream->failure.trouble;
}

/* Evaluates an outcome with the stream's device current, unless the stream has failed. */
#define ON_DEVICE(stream, work)                                    \
    do {                                                           \
        sd_visit visit;                                            \
        if (note(stream, sd_cuda_enter(&visit, (stream)->device))) \
            note(stream, work);                                    \
        sd_cuda_leave(&visit);                                     \
    } while (0)

sd_outcome sd_stream_open(int device, sd_stream **out)
{
    sd_stream *stream = *out = calloc(1, sizeof *stream);
    if (!stream)
        return (sd_outcome){.trouble = SD_TROUBLE_MEMORY, .call = "calloc"};
    stream->device = device;
    ON_DEVICE(stream, SD_CUDA(cudaStreamCreateWithFlags, &stream->handle, cudaStreamNonBlocking));
    sd_outcome outcome = stream->failure;
    if (outcome.trouble) {
        free(stream);
        *out = NULL;
    }
    return outcome;
}

/* This waits even after a failure: what was queued before it may still use the caller's memory. */
sd_outcome sd_stream_wait(sd_stream *stream)
{
    sd_visit visit;
    sd_outcome outcome = sd_cuda_enter(&visit, stream->device);
    note(stream, outcome.trouble ? outcome : SD_CUDA(cudaStreamSynchronize, stream->handle));
    sd_cuda_leave(&visit);
    return stream->failure;
}

void sd_stream_close(sd_stream *stream)
{
    sd_stream_wait(stream);
    sd_visit visit;
    if (!sd_cuda_enter(&visit, stream->device).trouble) {
        if (stream->blas)
            (void)cublasDestroy(stream->blas);
        (void)SD_CUDA(cudaStreamDestroy, stream->handle);
    }
    sd_cuda_leave(&visit);
    free(stream);
}

static void copy(sd_stream *stream, void *to, const void *from, size_t size,
                 enum cudaMemcpyKind kind)
{
    ON_DEVICE(stream, SD_CUDA(cudaMemcpyAsync, to, from, size, kind, stream->handle));
}

void sd_stream_upload(sd_stream *stream, void *to, const void *host, size_t size)
{
    copy(stream, to, host, size, cudaMemcpyHostToDevice);
}

void sd_stream_download(sd_stream *stream, void *host, const void *from, size_t size)
{
    copy(stream, host, from, size, cudaMemcpyDeviceToHost);
}

void sd_stream_send(sd_stream *stream, int to_device, void *to, const void *from, size_t size)
{
    if (to_device == stream->device)
        copy(stream, to, from, size, cudaMemcpyDeviceToDevice);
    else
        ON_DEVICE(stream, SD_CUDA(cudaMemcpyPeerAsync, to, to_device, from, stream->device, size,
                                  stream->handle));
}

void sd_stream_fill(sd_stream *stream, void *to, uint8_t byte, size_t size)
{
    ON_DEVICE(stream, SD_CUDA(cudaMemsetAsync, to, byte, size, stream->handle));
}

static sd_outcome blas_outcome(cublasStatus_t status, const char *call)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return (sd_outcome){0};
    return (sd_outcome){status == CUBLAS_STATUS_ALLOC_FAILED ? SD_TROUBLE_MEMORY : SD_TROUBLE_OTHER,
                        call, cublasGetStatusString(status)};
}

#define BLAS(function, ...) blas_outcome(function(__VA_ARGS__), #function)

static sd_outcome start_blas(sd_stream *stream)
{
    cublasHandle_t blas;
    sd_outcome outcome = BLAS(cublasCreate, &blas);
    if (outcome.trouble)
        return outcome;
    stream->blas = blas;
    outcome = BLAS(cublasSetStream, blas, stream->handle);
    /* Pedantic means true float32: no TF32 and no emulation. */
    return outcome.trouble ? outcome : BLAS(cublasSetMathMode, blas, CUBLAS_PEDANTIC_MATH);
}

/* cuBLAS is column-major, so it sees each of our matrices transposed, and is asked for b' a'. */
static sd_outcome multiply(const sd_stream *stream, const sd_product *p)
{
    const float one = 1;
    const float zero = 0;
    return BLAS(cublasSgemm, stream->blas, p->flip_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                p->flip_a ? CUBLAS_OP_T : CUBLAS_OP_N, p->columns, p->rows, p->depth, &one, p->b,
                p->flip_b ? p->depth : p->columns, p->a, p->flip_a ? p->rows : p->depth, &zero,
                p->c, p->columns);
}

void sd_stream_multiply(sd_stream *stream, const sd_product *product)
{
    if (!stream->blas)
        ON_DEVICE(stream, start_blas(stream));
    ON_DEVICE(stream, multiply(stream, product));
}

static sd_outcome launched(cudaError_t error)
{
    return sd_cuda_outcome(error, "cudaLaunchKernelEx");
}

void sd_stream_launch(sd_stream *stream, const sd_launch *launch)
{
    ON_DEVICE(stream, launched(sd_cuda_launch(stream->handle, launch)));
}

void sd_stream_compare(sd_stream *stream, const sd_comparison_job *job)
{
    ON_DEVICE(stream, launched(sd_cuda_compare(stream->handle, job)));
}

void sd_stream_checksum(sd_stream *stream, const void *data, size_t size, uint64_t *sum)
{
    ON_DEVICE(stream, launched(sd_cuda_checksum(stream->handle, data, size, sum)));
}
