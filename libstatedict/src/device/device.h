/* A device by its name, with the back end's troubles put into words. */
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

#endif
