#include "tensor/lazy/converted.h"

#include "numeric/cast.h"
#include "tensor/lazy/computed.h"

/* With its result, it stays in the CPU's cache. */
enum { STAGE_SIZE = 128 << 10 };

typedef struct converted {
    sd_computed computed;
    sd_dtype dtype;
    const sd_float_path *path; /* NULL without a cast */
} converted;

static sd_status fill(sd_computed_reader *reader, uint64_t first, uint64_t count, uint8_t *output,
                      sd_error *err)
{
    converted *self = (converted *)reader->of;
    const sd_tensor *input = self->computed.inputs[0];
    size_t width = sd_dtype_size(input->dtype);
    /* It stays open, since a compressed input is cheap to read only from start to end. */
    if (!reader->elements.tensor)
        reader->elements = sd_elements_open(input, 0, sd_tensor_size(input));
    reader->elements.cursor.sum = reader->origin_sum;
    sd_elements_seek(&reader->elements, first * width);
    sd_status status = sd_computed_verify(reader, 0, err);
    if (status == SD_OK && !self->path)
        return sd_elements_next(&reader->elements, output, count * width, err);
    for (size_t done = 0; done < count && status == SD_OK; done += STAGE_SIZE / width) {
        size_t part = sd_min(count - done, STAGE_SIZE / width);
        status = sd_elements_next(&reader->elements, reader->block, part * width, err);
        if (status == SD_OK)
            self->computed.overflows +=
                sd_cast(self->path, input->dtype, reader->block, self->dtype,
                        output + done * self->computed.width, part);
    }
    return status;
}

static sd_bytes *new_converted(const sd_tensor *tensor, sd_dtype dtype)
{
    converted *self = (converted *)sd_computed_new(sizeof *self, dtype, tensor->count, &tensor, 1);
    if (!self)
        return NULL;
    self->dtype = dtype;
    self->path = dtype != tensor->dtype ? sd_fastest_floats() : NULL;
    self->computed.fill = fill;
    self->computed.block_size = self->path ? sd_min(sd_tensor_size(tensor), STAGE_SIZE) : 0;
    self->computed.bytes.read_memory = sd_elements_memory(tensor) + self->computed.block_size;
    self->computed.bytes.sequential = tensor->storage->bytes->sequential;
    return &self->computed.bytes;
}

sd_bytes *sd_convert_bytes(const sd_tensor *tensor, sd_dtype dtype)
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
                          : new_converted(tensor, dtype);
    sd_bytes *origin = stored->has_crc ? stored : stored->origin;
    if (bytes && origin && size > 0) {
        bytes->origin = sd_bytes_retain(origin);
        bytes->mirrors_origin = whole && origin == stored;
    }
    return bytes;
}

sd_status sd_count_overflows(uint64_t *count, const sd_tensor *tensor, sd_work *work, sd_error *err)
{
    *count = 0;
    const sd_computed *computed = tensor->storage ? sd_computed_of(tensor->storage->bytes) : NULL;
    const converted *self = computed && computed->fill == fill ? (const converted *)computed : NULL;
    if (computed && !self)
        *count = computed->overflows;
    if (!self || !self->path || (computed->bytes.read_through && computed->overflows == 0))
        return SD_OK;
    /* Casts once more just the elements that this view has, each once. */
    sd_tensor original = *computed->inputs[0];
    if (sd_tensor_is_contiguous(&original)) {
        original.rank = tensor->rank;
        original.shape = tensor->shape;
        original.strides = tensor->strides;
        original.offset += tensor->offset;
        original.count = tensor->count;
    }
    /* A count is no copy, so the check of the input's CRC is left to the save. */
    sd_cursor cursor = {.bytes = new_converted(&original, self->dtype),
                        .is_extra_pass = true,
                        .origin_sum = &(sd_sum){0}};
    if (!cursor.bytes)
        return sd_fail_memory(err);
    sd_status status = sd_cursor_skim(&cursor, 0, cursor.bytes->size, NULL, work, err);
    *count = ((const sd_computed *)cursor.bytes)->overflows;
    sd_bytes_release(cursor.bytes);
    return status;
}
