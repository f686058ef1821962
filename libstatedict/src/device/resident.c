#include "device/resident.h"

#include "device/compare.h"

#include <statedict/device.h>

/* A long read fetches both halves of its stretch at once, so the second arrives while the first is
 * used. Readers divide their work at multiples of this, so little is fetched in vain. */
enum { STRETCH = 2 * SD_STAGE_SIZE, LONG_READ = 64 << 10 };

/* The bytes that a queue's stage holds, or will once it has been waited for. */
typedef struct window {
    sd_queue queue;
    uint64_t start;
    uint64_t end;
    bool is_pending;
} window;

typedef struct reader {
    window windows[2];
} reader;

static sd_status fetch(window *w, const sd_resident *self, uint64_t start, uint64_t end,
                       sd_error *err)
{
    sd_status status = w->queue.stage ? SD_OK : sd_queue_open(&w->queue, &self->device, err);
    if (status != SD_OK) {
        sd_queue_close(&w->queue);
        return status;
    }
    w->queue.ops->download(w->queue.stream, w->queue.stage, self->data + start, end - start);
    *w = (window){w->queue, start, end, .is_pending = true};
    return SD_OK;
}

static sd_status find_window(window **out, reader *r, const sd_resident *self, uint64_t offset,
                             size_t size, sd_error *err)
{
    size_t half = offset / SD_STAGE_SIZE % 2;
    window *w = *out = &r->windows[half];
    sd_status status = SD_OK;
    if (offset < w->start || offset >= w->end) {
        uint64_t end = sd_min(offset - offset % SD_STAGE_SIZE + SD_STAGE_SIZE, self->bytes.size);
        status = fetch(w, self, offset, size < LONG_READ ? sd_min(offset + size, end) : end, err);
        if (status == SD_OK && size >= LONG_READ && half == 0 && end < self->bytes.size)
            status = fetch(w + 1, self, end, sd_min(end + SD_STAGE_SIZE, self->bytes.size), err);
    }
    if (status == SD_OK && w->is_pending)
        status = sd_queue_wait(&w->queue, err);
    w->is_pending = status != SD_OK;
    return status;
}

static sd_status read_resident(sd_cursor *cursor, uint64_t offset, void *buffer, size_t size,
                               sd_error *err)
{
    if (!cursor->state && !(cursor->state = calloc(1, sizeof(reader))))
        return sd_fail_memory(err);
    for (size_t done = 0, part; done < size; done += part) {
        window *w;
        uint64_t at = offset + done;
        sd_status status =
            find_window(&w, cursor->state, sd_resident_of(cursor->bytes), at, size - done, err);
        if (status != SD_OK)
            return status;
        part = sd_min(size - done, w->end - at);
        memcpy((char *)buffer + done, w->queue.stage + (at - w->start), part);
    }
    return SD_OK;
}

static void close_resident(sd_cursor *cursor)
{
    reader *r = cursor->state;
    sd_queue_close(&r->windows[0].queue);
    sd_queue_close(&r->windows[1].queue);
    free(r);
}

static void destroy_resident(sd_bytes *bytes)
{
    sd_resident *self = sd_resident_of(bytes);
    if (self->allocated)
        sd_device_release(&self->device, self->data);
    if (self->release)
        self->release(self->context);
    sd_bytes_release(self->block);
    sd_release_queues(&self->device);
}

static const sd_bytes_ops RESIDENT_OPS = {.read = read_resident,
                                          .close = close_resident,
                                          .destroy = destroy_resident,
                                          .comparer = &sd_gpu_comparer};

sd_resident *sd_resident_of(const sd_bytes *bytes)
{
    return bytes && bytes->ops == &RESIDENT_OPS ? (sd_resident *)bytes : NULL;
}

static sd_resident *make_resident(const sd_device *device, void *data, uint64_t size)
{
    sd_resident *self = (sd_resident *)sd_bytes_new(sizeof *self, &RESIDENT_OPS, NULL, size);
    if (self) {
        self->bytes.read_memory = STRETCH;
        sd_hold_queues(device);
        self->device = *device;
        self->data = data;
    }
    return self;
}

sd_status sd_resident_allocate(sd_resident **out, const sd_device *device, uint64_t size,
                               sd_error *err)
{
    void *data;
    sd_status status = sd_device_allocate(device, sd_max(size, 1), &data, err);
    *out = status == SD_OK ? make_resident(device, data, size) : NULL;
    if (*out) {
        (*out)->allocated = true;
        return SD_OK;
    }
    sd_device_release(device, data);
    return status != SD_OK ? status : sd_fail_memory(err);
}

sd_resident *sd_resident_part(sd_resident *block, uint64_t offset, uint64_t size)
{
    sd_resident *part = make_resident(&block->device, block->data + offset, size);
    if (part)
        part->block = sd_bytes_retain(&block->bytes);
    return part;
}

/* An empty storage has no address to go by, so it is on the current GPU. */
static sd_status locate(sd_device *device, const void *data, size_t size, sd_error *err)
{
    const char *subject = "cannot wrap the memory";
    const sd_backend *backend;
    int index;
    sd_status status = sd_find_gpus(&backend, &index, subject, err);
    if (status != SD_OK)
        return status;
    sd_outcome outcome = size > 0 ? backend->adopt(data, size, &index) : backend->current(&index);
    status = sd_outcome_status(outcome, subject, err);
    if (outcome.trouble == SD_TROUBLE_FOREIGN_POINTER)
        sd_advise(err, "Check the size. Host memory is wrapped by sd_storage_wrap().");
    *device = sd_gpu_at(backend, index);
    return status;
}

sd_status sd_storage_wrap_device(sd_storage **out, const void *data, size_t size,
                                 const sd_storage_options *options, sd_error *err)
{
    *out = NULL;
    if (size > 0 && (!data || size > UINTPTR_MAX - (uintptr_t)data))
        return sd_fail(err, SD_ERR_ARGUMENT, "a storage's data is NULL, or its size too large");
    sd_storage_options own;
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    sd_device device;
    sd_status status = locate(&device, data, size, err);
    if (status != SD_OK)
        return status;
    sd_resident *self = make_resident(&device, (void *)data, size);
    if (!self)
        return sd_fail_memory(err);
    status = sd_storage_from_bytes(out, &self->bytes, own.device ? own.device : device.name, err);
    if (status == SD_OK) {
        self->release = own.release;
        self->context = own.context;
    }
    return status;
}

const uint8_t *sd_first_element(const sd_tensor *tensor)
{
    bool packed = sd_dtype_describe(tensor->dtype)->per_byte != 0;
    return sd_resident_of(tensor->storage->bytes)->data +
           (packed ? 0 : (uint64_t)tensor->offset * sd_dtype_size(tensor->dtype));
}

const void *sd_tensor_device_data(const sd_tensor *tensor, int *gpu)
{
    const sd_resident *self =
        sd_tensor_storage(tensor) ? sd_resident_of(tensor->storage->bytes) : NULL;
    if (!self || tensor->count == 0 || tensor->conj || tensor->neg)
        return NULL;
    if (gpu)
        *gpu = self->device.index;
    return sd_first_element(tensor);
}
