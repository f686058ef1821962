#include "blas.h"

#include <sched.h>
#include <stdlib.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

bool sd_stream_note(sd_stream *stream, sd_outcome outcome)
{
    if (!stream->failure.trouble)
        stream->failure = outcome;
    return !stream->failure.trouble;
}

void sd_stream_mark_busy(sd_stream *stream)
{
    stream->is_busy = true;
    stream->queued = now();
}

sd_outcome sd_stream_open(int device, sd_stream **out)
{
    sd_stream *stream = *out = calloc(1, sizeof *stream);
    if (!stream)
        return (sd_outcome){.trouble = SD_TROUBLE_MEMORY, .call = "calloc"};
    stream->device = device;
    SD_ENQUEUE(stream, SD_CUDA(cudaStreamCreateWithFlags, &stream->handle, cudaStreamNonBlocking));
    sd_outcome outcome = stream->failure;
    if (outcome.trouble) {
        free(stream);
        *out = NULL;
    }
    return outcome;
}

/* CUDA's own waits have no deadline. A short wait spins, as they do, and a long one ends at most
 * a 32nd late. */
static sd_outcome poll_until_done(const sd_stream *stream, double seconds)
{
    static const double spinning = 0.005;
    for (double start = now();;) {
        double time = now();
        cudaError_t error = cudaStreamQuery(stream->handle);
        if (error != cudaErrorNotReady)
            return sd_cuda_outcome(error, "cudaStreamQuery");
        if (time - stream->queued > seconds) {
            sd_cuda_give_up(stream->device);
            return (sd_outcome){.trouble = SD_TROUBLE_HANG};
        }
        if (time - start < spinning)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = (long)(fmin(time - start, 1) / 32 * 1e9)},
                      NULL);
    }
}

/* This waits even after a failure: what was queued before it may still use the caller's memory. */
sd_outcome sd_stream_wait(sd_stream *stream, double seconds)
{
    if (!stream->is_busy)
        return stream->failure;
    sd_visit visit;
    sd_outcome outcome = sd_cuda_enter(&visit, stream->device);
    sd_stream_note(stream, outcome.trouble ? outcome : poll_until_done(stream, seconds));
    sd_cuda_leave(&visit);
    stream->is_busy = false;
    return stream->failure;
}

void sd_stream_close(sd_stream *stream)
{
    sd_visit visit = {0};
    if (!sd_cuda_any_hung() && !sd_cuda_enter(&visit, stream->device).trouble) {
        sd_blas_close(stream);
        (void)SD_CUDA(cudaStreamDestroy, stream->handle);
    }
    sd_cuda_leave(&visit);
    free(stream);
}

static void copy(sd_stream *stream, void *to, const void *from, size_t size,
                 enum cudaMemcpyKind kind)
{
    SD_ENQUEUE(stream, SD_CUDA(cudaMemcpyAsync, to, from, size, kind, stream->handle));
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
        SD_ENQUEUE(stream, SD_CUDA(cudaMemcpyPeerAsync, to, to_device, from, stream->device, size,
                                   stream->handle));
}

void sd_stream_fill(sd_stream *stream, void *to, uint8_t byte, size_t size)
{
    SD_ENQUEUE(stream, SD_CUDA(cudaMemsetAsync, to, byte, size, stream->handle));
}

static sd_outcome launched(cudaError_t error)
{
    return sd_cuda_outcome(error, "cudaLaunchKernelEx");
}

void sd_stream_launch(sd_stream *stream, const sd_launch *launch)
{
    SD_ENQUEUE(stream, launched(sd_cuda_launch(stream->handle, launch)));
}

void sd_stream_compare(sd_stream *stream, const sd_comparison_job *job)
{
    SD_ENQUEUE(stream, launched(sd_cuda_compare(stream->handle, job)));
}

void sd_stream_checksum(sd_stream *stream, const void *data, size_t size, uint64_t *sum)
{
    SD_ENQUEUE(stream, launched(sd_cuda_checksum(stream->handle, data, size, sum)));
}

void sd_stream_sweep(sd_stream *stream, const sd_sweep_job *job)
{
    SD_ENQUEUE(stream, launched(sd_cuda_sweep(stream->handle, job)));
}
