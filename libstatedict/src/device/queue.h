/* A stream, with a pinned buffer for its transfers and a deadline for its waits. */
#ifndef SD_DEVICE_QUEUE_H
#define SD_DEVICE_QUEUE_H

#include "device/device.h"

/* A transfer of this size far outlasts the calls that start it. */
enum { SD_STAGE_SIZE = 2 << 20 };

/* Work is queued as in queue.ops->fill(queue.stream, ...). */
typedef struct sd_queue {
    const sd_backend *ops;
    sd_stream *stream;
    sd_device device;
    uint8_t *stage; /* SD_STAGE_SIZE pinned bytes; NULL on the CPU */
    double timeout; /* in seconds */
} sd_queue;

/* Call sd_queue_close() afterwards, whatever the result. It accepts a zeroed queue too. */
sd_status sd_queue_open(sd_queue *queue, const sd_device *device, sd_error *err);
void sd_queue_close(sd_queue *queue);

/* Streams and pinned memory take long to make. So while anyone holds a GPU, its closed queues are
 * kept for the next sd_queue_open(). */
void sd_hold_queues(const sd_device *device);
void sd_release_queues(const sd_device *device);

sd_status sd_queue_wait(const sd_queue *queue, sd_error *err);

/* These two take any host memory. A failure also sticks, for the next wait. */
sd_status sd_queue_read(const sd_queue *queue, void *host, const void *from, size_t size,
                        sd_error *err);
void sd_queue_write(const sd_queue *queue, void *to, const void *host, size_t size);

/* Starts a copy between any two devices, whose queues are idle. Wait for both afterwards. */
void sd_queue_copy(const sd_queue *receiver, void *to, const sd_queue *sender, const void *from,
                   size_t size);

#endif
