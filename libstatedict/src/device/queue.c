#include "device/queue.h"

#include "base/memory.h"
#include "os/os.h"

#include <statedict/device.h>

#include <pthread.h>

enum { DEFAULT_TIMEOUT = 60, MOST_GPUS = 128, MOST_KEPT = 32 };

typedef struct shelf {
    size_t holders;
    SD_VECTOR(sd_queue) idle;
} shelf;

/* Storages that know nothing of each other share these, so they cannot belong to a checkpoint. */
static shelf shelves[MOST_GPUS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static shelf *shelf_of(const sd_device *device)
{
    return sd_device_is_gpu(device) && device->index < MOST_GPUS ? &shelves[device->index] : NULL;
}

double sd_gpu_timeout(void)
{
    const char *text = sd_os_setting("STATEDICT_GPU_TIMEOUT");
    double seconds = text ? strtod(text, NULL) : 0;
    return seconds > 0 ? seconds : DEFAULT_TIMEOUT;
}

sd_status sd_queue_open(sd_queue *queue, const sd_device *device, sd_error *err)
{
    *queue = (sd_queue){.ops = device->backend, .device = *device};
    shelf *own = shelf_of(device);
    pthread_mutex_lock(&lock);
    if (own && own->idle.count > 0 && own->idle.items[own->idle.count - 1].ops == queue->ops)
        *queue = own->idle.items[--own->idle.count];
    pthread_mutex_unlock(&lock);
    queue->timeout = sd_gpu_timeout();
    if (queue->stream)
        return SD_OK;
    void *stage = NULL;
    sd_outcome outcome = queue->ops->open(device->index, &queue->stream);
    if (!outcome.trouble && sd_device_is_gpu(device))
        outcome = queue->ops->allocate(device->index, SD_STAGE_SIZE, true, &stage);
    queue->stage = stage;
    return sd_outcome_status(outcome, device->name, err);
}

static void destroy(const sd_queue *queue)
{
    queue->ops->close(queue->stream);
    if (queue->stage)
        queue->ops->release(queue->device.index, queue->stage, true);
}

void sd_queue_close(sd_queue *queue)
{
    if (!queue->stream)
        return;
    shelf *own =
        sd_queue_wait(queue, NULL) == SD_OK && queue->stage ? shelf_of(&queue->device) : NULL;
    pthread_mutex_lock(&lock);
    bool kept =
        own && own->holders > 0 && own->idle.count < MOST_KEPT && SD_PUSH(&own->idle, *queue);
    pthread_mutex_unlock(&lock);
    if (!kept)
        destroy(queue);
    queue->stream = NULL;
}

void sd_hold_queues(const sd_device *device)
{
    pthread_mutex_lock(&lock);
    if (shelf_of(device))
        shelf_of(device)->holders++;
    pthread_mutex_unlock(&lock);
}

void sd_release_queues(const sd_device *device)
{
    shelf *own = shelf_of(device);
    shelf unwanted = {0};
    pthread_mutex_lock(&lock);
    if (own && --own->holders == 0) {
        unwanted = *own;
        *own = (shelf){0};
    }
    pthread_mutex_unlock(&lock);
    for (size_t i = 0; i < unwanted.idle.count; i++)
        destroy(&unwanted.idle.items[i]);
    free(unwanted.idle.items);
}

sd_status sd_queue_wait(const sd_queue *queue, sd_error *err)
{
    sd_outcome outcome = queue->ops->wait(queue->stream, queue->timeout);
    if (outcome.trouble == SD_TROUBLE_HANG)
        return sd_fail_with(err, SD_CAUSE_HANG, "%s: hangs: its work was not done after %g s",
                            queue->device.name, queue->timeout);
    return sd_outcome_status(outcome, queue->device.name, err);
}

sd_status sd_queue_read(const sd_queue *queue, void *host, const void *from, size_t size,
                        sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t done = 0; done < size && status == SD_OK; done += SD_STAGE_SIZE) {
        size_t part = sd_min(size - done, SD_STAGE_SIZE);
        void *to = (char *)host + done;
        /* Otherwise a lost transfer would deliver an earlier one again. */
        if (queue->stage)
            memset(queue->stage, SD_SENTINEL, part);
        queue->ops->download(queue->stream, queue->stage ? queue->stage : to,
                             (const char *)from + done, part);
        status = sd_queue_wait(queue, err);
        if (status == SD_OK && queue->stage)
            memcpy(to, queue->stage, part);
    }
    return status;
}

void sd_queue_write(const sd_queue *queue, void *to, const void *host, size_t size)
{
    bool ok = true;
    for (size_t done = 0; done < size && ok; done += SD_STAGE_SIZE) {
        size_t part = sd_min(size - done, SD_STAGE_SIZE);
        const void *from = (const char *)host + done;
        queue->ops->upload(queue->stream, (char *)to + done,
                           queue->stage ? memcpy(queue->stage, from, part) : from, part);
        ok = sd_queue_wait(queue, NULL) == SD_OK;
    }
}

void sd_queue_copy(const sd_queue *receiver, void *to, const sd_queue *sender, const void *from,
                   size_t size)
{
    if (sender->ops == receiver->ops)
        sender->ops->send(sender->stream, receiver->device.index, to, from, size);
    else if (sd_device_is_gpu(&sender->device))
        (void)sd_queue_read(sender, to, from, size, NULL);
    else
        sd_queue_write(receiver, to, from, size);
}
