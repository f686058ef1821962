/* The stream functions of the back end's table. See device/backend.h. */
#ifndef SD_KERNELS_STREAM_H
#define SD_KERNELS_STREAM_H

#include "context.h"

struct sd_stream {
    int device;
    cudaStream_t handle;
    sd_outcome failure;
    bool is_busy;  /* work was queued after the last wait */
    double queued; /* when the latest was */
    /* cuBLAS is reproducible with handles of the stream's own. Each is made on first use. */
    struct cublasContext *exact_blas;
    struct cublasContext *fast_blas;
};

/* Keeps the first failure. True if there was none so far. */
bool sd_stream_note(sd_stream *stream, sd_outcome outcome);

/* Queues work with the stream's device current, unless the stream has failed. work is an outcome.
 */
#define SD_ENQUEUE(stream, work)                                               \
    do {                                                                       \
        sd_visit visit;                                                        \
        if (sd_stream_note(stream, sd_cuda_enter(&visit, (stream)->device))) { \
            sd_stream_note(stream, work);                                      \
            sd_stream_mark_busy(stream);                                       \
        }                                                                      \
        sd_cuda_leave(&visit);                                                 \
    } while (0)

void sd_stream_mark_busy(sd_stream *stream);

sd_outcome sd_stream_open(int device, sd_stream **out);
void sd_stream_close(sd_stream *stream);
sd_outcome sd_stream_wait(sd_stream *stream, double seconds);
void sd_stream_upload(sd_stream *stream, void *to, const void *host, size_t size);
void sd_stream_download(sd_stream *stream, void *host, const void *from, size_t size);
void sd_stream_send(sd_stream *stream, int to_device, void *to, const void *from, size_t size);
void sd_stream_fill(sd_stream *stream, void *to, uint8_t byte, size_t size);
void sd_stream_launch(sd_stream *stream, const sd_launch *launch);
void sd_stream_compare(sd_stream *stream, const sd_comparison_job *job);
void sd_stream_checksum(sd_stream *stream, const void *data, size_t size, uint64_t *sum);
void sd_stream_sweep(sd_stream *stream, const sd_sweep_job *job);

#endif
