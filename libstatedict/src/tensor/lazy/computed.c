#include "tensor/lazy/computed.h"

typedef struct tile {
    sd_computed_reader reader;
    uint64_t expected; /* the offset that would continue the last read */
    uint64_t start;
    uint64_t end;
    uint8_t *data;
} tile;

static sd_status load_tile(sd_computed *self, tile *t, uint64_t offset, sd_error *err)
{
    size_t room = sd_min(self->bytes.size, self->reads_ahead ? SD_COMPUTED_TILE : SD_BLOCK_SIZE);
    if (!t->data)
        t->data = malloc(room);
    if (!t->data)
        return sd_fail_memory(err);
    t->start = t->end = offset - offset % self->width;
    size_t size = sd_min(room, self->bytes.size - t->start);
    sd_status status =
        self->fill(&t->reader, t->start / self->width, size / self->width, t->data, err);
    if (status == SD_OK)
        t->end += size;
    return status;
}

static sd_status read_computed(sd_cursor *cursor, uint64_t offset, void *buffer, size_t size,
                               sd_error *err)
{
    sd_computed *self = (sd_computed *)cursor->bytes;
    tile *t = cursor->state;
    bool ahead = self->reads_ahead && t && t->expected == offset;
    if (!t) {
        t = cursor->state = malloc(sizeof *t + self->block_size);
        if (!t)
            return sd_fail_memory(err);
        *t = (tile){.reader = {self, cursor->origin_sum, .block = (uint8_t *)(t + 1)}};
    }
    t->expected = offset + size;
    if (!ahead && offset % self->width == 0 && size % self->width == 0)
        return self->fill(&t->reader, offset / self->width, size / self->width, buffer, err);
    for (uint64_t at = offset; at < t->expected;) {
        sd_status status = at >= t->start && at < t->end ? SD_OK : load_tile(self, t, at, err);
        if (status != SD_OK)
            return status;
        size_t part = sd_min(t->expected, t->end) - at;
        memcpy((uint8_t *)buffer + (at - offset), t->data + (at - t->start), part);
        at += part;
    }
    return SD_OK;
}

static void close_computed(sd_cursor *cursor)
{
    tile *t = cursor->state;
    sd_elements_close(&t->reader.elements);
    for (size_t i = 0; t->reader.each && i < t->reader.of->input_count; i++)
        sd_elements_close(&t->reader.each[i]);
    free(t->reader.each);
    free(t->data);
    free(t);
}

static void destroy_computed(sd_bytes *bytes)
{
    sd_computed *self = (sd_computed *)bytes;
    if (self->destroy)
        self->destroy(self);
    for (size_t i = 0; i < self->input_count; i++)
        sd_tensor_free(self->inputs[i]);
    free(self->inputs);
}

static sd_status verify_inputs(sd_bytes *bytes, sd_work *work, sd_error *err)
{
    const sd_computed *self = (sd_computed *)bytes;
    sd_status status = SD_OK;
    if (bytes->has_crc || bytes->mirrors_origin)
        return SD_OK;
    for (size_t i = 0; i < self->input_count && status == SD_OK; i++)
        status = sd_bytes_verify(self->inputs[i]->storage->bytes, work, err);
    return status;
}

static const sd_bytes_ops ops = {.read = read_computed,
                                 .close = close_computed,
                                 .destroy = destroy_computed,
                                 .verify_inputs = verify_inputs};

sd_computed *sd_computed_of(sd_bytes *bytes)
{
    return bytes->ops == &ops ? (sd_computed *)bytes : NULL;
}

sd_computed *sd_computed_new(size_t struct_size, sd_dtype dtype, uint64_t count,
                             const sd_tensor *const *inputs, size_t input_count)
{
    size_t width = sd_dtype_size(dtype);
    sd_computed *self = (sd_computed *)sd_bytes_new(
        struct_size, &ops, inputs[0]->storage->bytes->source, count * width);
    if (!self)
        return NULL;
    self->width = width;
    self->bytes.checks_itself = true;
    self->inputs = calloc(input_count, sizeof *self->inputs);
    bool ok = self->inputs != NULL;
    size_t input_memory = 0;
    for (size_t i = 0; i < input_count && ok; i++) {
        const sd_bytes *bytes = inputs[i]->storage->bytes;
        self->bytes.checks_itself &= bytes->has_crc || bytes->origin || bytes->checks_itself;
        input_memory = sd_max(input_memory, sd_elements_memory(inputs[i]));
        self->inputs[self->input_count] = sd_tensor_detach(inputs[i]);
        ok = self->inputs[self->input_count++] != NULL;
    }
    self->bytes.read_memory =
        sd_min(self->bytes.size, SD_COMPUTED_TILE) + SD_BLOCK_SIZE + input_memory;
    if (ok)
        return self;
    sd_bytes_release(&self->bytes);
    return NULL;
}

sd_status sd_computed_verify(const sd_computed_reader *reader, size_t input, sd_error *err)
{
    const sd_bytes *own = &reader->of->bytes;
    sd_bytes *bytes = reader->of->inputs[input]->storage->bytes;
    /* Whoever reads these bytes looks after their own file. */
    sd_status status = bytes->source && bytes->source != own->source
                           ? sd_source_check_unchanged(bytes->source, err)
                           : SD_OK;
    return status != SD_OK || own->has_crc || reader->origin_sum
               ? status
               : sd_bytes_verify(bytes, NULL, err);
}

sd_status sd_computed_read(sd_computed_reader *reader, size_t input, uint64_t first, uint64_t count,
                           void *output, sd_error *err)
{
    const sd_tensor *tensor = reader->of->inputs[input];
    if (!reader->each)
        reader->each = calloc(reader->of->input_count, sizeof *reader->each);
    if (!reader->each)
        return sd_fail_memory(err);
    sd_elements *elements = &reader->each[input];
    if (!elements->tensor)
        *elements = sd_elements_open(tensor, 0, sd_tensor_size(tensor));
    sd_computed_reader checker = *reader;
    checker.origin_sum = elements->cursor.sum = input == 0 ? reader->origin_sum : NULL;
    size_t width = sd_dtype_size(tensor->dtype);
    sd_elements_seek(elements, first * width);
    sd_status status = sd_elements_next(elements, output, count * width, err);
    /* Afterwards, so that a change of the file during its last read is noticed too. */
    return status == SD_OK ? sd_computed_verify(&checker, input, err) : status;
}

void sd_computed_plan_reads(sd_computed *self, size_t block_size, bool in_order)
{
    self->block_size = self->bytes.read_memory = block_size;
    for (size_t i = 0; i < self->input_count; i++)
        self->bytes.read_memory += sd_elements_memory(self->inputs[i]);
    const sd_tensor *first = self->inputs[0];
    sd_bytes *stored = first->storage->bytes;
    self->bytes.sequential = stored->sequential;
    if (in_order && stored->has_crc && first->count > 0 && sd_tensor_fills_storage(first)) {
        self->bytes.origin = sd_bytes_retain(stored);
        self->bytes.mirrors_origin = true;
    }
}
