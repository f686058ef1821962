/* A device by its name, and streams on it, with the back end's troubles put into words. */
#ifndef SD_DEVICE_DEVICE_H
#define SD_DEVICE_DEVICE_H

#include "base/text.h"
#include "device/backend.h"

/* What a destination holds before a copy, so that stale right data cannot pass for it. As a float
 * of any width it is small and finite. */
enum { SD_SENTINEL = 0xA5 };

extern const sd_backend sd_cpu_backend;

/* A plain value: it owns nothing. */
typedef struct sd_device {
    const sd_backend *backend;
    int index;
    char name[16]; /* "cpu" or "cuda:N" */
} sd_device;

/* Whether a tag is "cuda" or starts with "cuda:". */
bool sd_names_gpu(sd_text tag);

/* Loads the module and counts the GPUs. It fails unless there is one, and then the message starts
 * with subject. Callers add to the advice what their user can do without a GPU. */
sd_status sd_find_gpus(const sd_backend **backend, int *count, const char *subject, sd_error *err);

sd_device sd_gpu_at(const sd_backend *backend, int index);

/* "cpu", "cuda:N", or "cuda" for the calling thread's current GPU. */
sd_status sd_device_find(sd_device *device, sd_text name, sd_error *err);

static inline bool sd_device_is_gpu(const sd_device *device)
{
    return device->backend != &sd_cpu_backend;
}

static inline bool sd_same_device(const sd_device *a, const sd_device *b)
{
    return a->backend == b->backend && a->index == b->index;
}

/* Turns what a back end said into a status, and a message that starts with subject. */
sd_status sd_outcome_status(sd_outcome outcome, const char *subject, sd_error *err);

sd_status sd_device_allocate(const sd_device *device, size_t size, void **memory, sd_error *err);
void sd_device_release(const sd_device *device, void *memory); /* accepts NULL */

/* A stream with what it takes to use it: queue.ops->fill(queue.stream, ...). */
typedef struct sd_queue {
    const sd_backend *ops;
    sd_stream *stream;
    sd_device device;
} sd_queue;

sd_status sd_queue_open(sd_queue *queue, const sd_device *device, sd_error *err);
void sd_queue_close(sd_queue *queue); /* accepts a zeroed one */
sd_status sd_queue_wait(const sd_queue *queue, sd_error *err);

/* Waits for the transfer, and for all that was queued before it. */
sd_status sd_queue_read(const sd_queue *queue, void *host, const void *from, size_t size,
                        sd_error *err);

/* Starts a copy between any two devices, whose queues are idle. Wait for both afterwards. */
void sd_queue_copy(const sd_queue *receiver, void *to, const sd_queue *sender, const void *from,
                   size_t size);

#endif
