#include "tensor/lazy/converted.h"

#include "base/checksum.h"
#include "numeric/cast.h"
#include "tensor/elements.h"

/* With its result, it stays in the CPU's cache. */
enum { STAGE_SIZE = 128 << 10 };

typedef struct derived {
    sd_bytes bytes;
    sd_tensor *tensor;
    sd_dtype dtype;
    const sd_float_path *path; /* NULL without a cast */
    atomic_bool overflowed;    /* in any read so far */
} derived;

typedef struct reading {
    sd_elements elements;
    uint64_t overflows;
    uint8_t stage[]; /* for a cast */
} reading;

static sd_status read_stored(sd_cursor *cursor, void *buffer, size_t size, sd_error *err)
{
    reading *r = cursor->state;
    sd_status status = sd_elements_next(&r->elements, buffer, size, err);
    if (status == SD_OK && cursor->sums_origin) {
        cursor->origin_crc = sd_crc(cursor->origin_crc, buffer, size);
        cursor->origin_size += size;
    }
    return status;
}

static sd_status read_elements(sd_cursor *cursor, uint64_t first, uint8_t *output, size_t count,
                               sd_error *err)
{
    derived *self = (derived *)cursor->bytes;
    reading *r = cursor->state;
    sd_dtype stored = self->tensor->dtype;
    size_t width = sd_dtype_size(stored);
    sd_elements_seek(&r->elements, first * width);
    if (!self->path)
        return read_stored(cursor, output, count * width, err);
    for (size_t done = 0; done < count; done += STAGE_SIZE / width) {
        size_t part = sd_min(count - done, STAGE_SIZE / width);
        sd_status status = read_stored(cursor, r->stage, part * width, err);
        if (status != SD_OK)
            return status;
        r->overflows += sd_cast(self->path, stored, r->stage, self->dtype,
                                output + done * sd_dtype_size(self->dtype), part);
    }
    if (r->overflows > 0)
        self->overflowed = true;
    return SD_OK;
}

static sd_status read_derived(sd_cursor *cursor, uint64_t offset, void *buffer, size_t size,
                              sd_error *err)
{
    const derived *self = (const derived *)cursor->bytes;
    if (!cursor->state) {
        reading *r = cursor->state = malloc(sizeof *r + (self->path ? STAGE_SIZE : 0));
        if (!r)
            return sd_fail_memory(err);
        r->elements = sd_elements_open(self->tensor, 0, sd_tensor_size(self->tensor));
        r->overflows = 0;
    }
    size_t width = sd_dtype_size(self->dtype);
    sd_status status = SD_OK;
    for (size_t done = 0, part; done < size && status == SD_OK; done += part) {
        uint64_t index = (offset + done) / width;
        size_t skipped = (offset + done) % width;
        part = skipped ? 0 : (size - done) / width * width;
        if (part > 0) {
            status = read_elements(cursor, index, (uint8_t *)buffer + done, part / width, err);
            continue;
        }
        /* A view with a narrower dtype may start or end within an element. */
        uint8_t element[16] = {0};
        part = sd_min(width - skipped, size - done);
        status = read_elements(cursor, index, element, 1, err);
        memcpy((uint8_t *)buffer + done, element + skipped, part);
    }
    return status;
}

static void close_derived(sd_cursor *cursor)
{
    reading *r = cursor->state;
    sd_elements_close(&r->elements);
    free(r);
}

static void destroy_derived(sd_bytes *bytes)
{
    sd_tensor_free(((derived *)bytes)->tensor);
}

static const sd_bytes_ops derived_ops = {
    .read = read_derived, .close = close_derived, .destroy = destroy_derived};

static sd_bytes *new_derived(const sd_tensor *tensor, sd_dtype dtype)
{
    const sd_bytes *stored = tensor->storage->bytes;
    derived *self = (derived *)sd_bytes_new(sizeof *self, &derived_ops, stored->source,
                                            tensor->count * sd_dtype_size(dtype));
    if (!self)
        return NULL;
    self->tensor = sd_tensor_detach(tensor);
    self->dtype = dtype;
    self->path = dtype != tensor->dtype ? sd_fastest_floats() : NULL;
    self->bytes.read_memory = sd_elements_memory(tensor) + (self->path ? STAGE_SIZE : 0);
    self->bytes.sequential = stored->sequential;
    if (self->tensor)
        return &self->bytes;
    sd_bytes_release(&self->bytes);
    return NULL;
}

sd_bytes *sd_derive_bytes(const sd_tensor *tensor, sd_dtype dtype)
{
    sd_bytes *stored = tensor->storage->bytes;
    uint64_t size = sd_tensor_size(tensor);
    bool as_stored =
        sd_tensor_is_contiguous(tensor) && !tensor->conj && !tensor->neg && !stored->big_endian;
    bool whole = as_stored && size == stored->size;
    if (whole && dtype == tensor->dtype)
        return sd_bytes_retain(stored);
    uint64_t start = size > 0 ? (uint64_t)tensor->offset * sd_dtype_size(dtype) : 0;
    sd_bytes *bytes = as_stored && dtype == tensor->dtype && !stored->ops
                          ? sd_bytes_range(stored->source, stored->offset + start, size)
                          : new_derived(tensor, dtype);
    sd_bytes *origin = stored->has_crc ? stored : stored->origin;
    if (bytes && origin && size > 0) {
        bytes->origin = sd_bytes_retain(origin);
        bytes->mirrors_origin = whole && origin == stored;
    }
    return bytes;
}

/* Casts once more the elements that view has of the derived bytes, and counts. */
static sd_status recount(uint64_t *count, const derived *self, const sd_tensor *view, sd_work *work,
                         sd_error *err)
{
    sd_tensor original = *self->tensor;
    if (sd_tensor_is_contiguous(&original)) {
        original.rank = view->rank;
        original.shape = view->shape;
        original.strides = view->strides;
        original.offset += view->offset;
        original.count = view->count;
    }
    sd_cursor cursor = {.bytes = new_derived(&original, self->dtype)};
    void *block = malloc(SD_BLOCK_SIZE);
    sd_status status = cursor.bytes && block ? SD_OK : sd_fail_memory(err);
    for (uint64_t at = 0; status == SD_OK && at < cursor.bytes->size; at += SD_BLOCK_SIZE) {
        size_t size = sd_min(cursor.bytes->size - at, SD_BLOCK_SIZE);
        status = sd_cursor_read(&cursor, at, block, size, err);
        if (status == SD_OK)
            status = sd_work_advance(work, 0, err);
    }
    *count = cursor.state ? ((const reading *)cursor.state)->overflows : 0;
    sd_cursor_close(&cursor);
    sd_bytes_release(cursor.bytes);
    free(block);
    return status;
}

sd_status sd_count_overflows(uint64_t *count, const sd_tensor *tensor, sd_work *work, sd_error *err)
{
    *count = 0;
    const sd_bytes *bytes = tensor->storage ? tensor->storage->bytes : NULL;
    if (!bytes || bytes->ops != &derived_ops)
        return SD_OK;
    const derived *self = (const derived *)bytes;
    if (!self->path || (bytes->read_through && !self->overflowed))
        return SD_OK;
    return recount(count, self, tensor, work, err);
}
