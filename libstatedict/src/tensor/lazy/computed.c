#include "tensor/lazy/computed.h"

#include "base/checksum.h"
#include "tensor/elements.h"

typedef struct tile {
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
    sd_status status = self->fill(self, t->start / self->width, size / self->width, t->data, err);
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
    if (!t)
        t = cursor->state = calloc(1, sizeof *t);
    if (!t)
        return sd_fail_memory(err);
    t->expected = offset + size;
    if (!ahead && offset % self->width == 0 && size % self->width == 0)
        return self->fill(self, offset / self->width, size / self->width, buffer, err);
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
    free(((tile *)cursor->state)->data);
    free(cursor->state);
}

static void destroy_computed(sd_bytes *bytes)
{
    sd_computed *self = (sd_computed *)bytes;
    if (self->destroy)
        self->destroy(self);
    for (size_t i = 0; i < self->input_count; i++)
        sd_tensor_free(self->inputs[i].tensor);
    free(self->inputs);
}

sd_computed *sd_computed_new(size_t struct_size, uint64_t count, const sd_tensor *const *inputs,
                             size_t input_count)
{
    static const sd_bytes_ops ops = {read_computed, close_computed, destroy_computed};
    size_t width = sd_dtype_size(inputs[0]->dtype);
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
        self->bytes.checks_itself &= bytes->has_crc || bytes->checks_itself;
        input_memory = sd_max(input_memory, sd_elements_memory(inputs[i]));
        self->inputs[self->input_count].tensor = sd_tensor_detach(inputs[i]);
        ok = self->inputs[self->input_count++].tensor != NULL;
    }
    self->bytes.read_memory =
        sd_min(self->bytes.size, SD_COMPUTED_TILE) + SD_BLOCK_SIZE + input_memory;
    if (ok)
        return self;
    sd_bytes_release(&self->bytes);
    return NULL;
}

static sd_status check_crc(sd_bytes *bytes, sd_error *err)
{
    void *block = malloc(sd_min(bytes->size, SD_BLOCK_SIZE) + 1);
    sd_cursor cursor = {.bytes = bytes};
    sd_status status = block ? SD_OK : sd_fail_memory(err);
    uint32_t crc = 0;
    for (uint64_t at = 0; at < bytes->size && status == SD_OK; at += SD_BLOCK_SIZE) {
        size_t size = sd_min(bytes->size - at, SD_BLOCK_SIZE);
        status = sd_cursor_read(&cursor, at, block, size, err);
        if (status == SD_OK)
            crc = sd_crc(crc, block, size);
    }
    sd_cursor_close(&cursor);
    free(block);
    if (status == SD_OK && crc != bytes->crc)
        return sd_fail_checksum(err, sd_bytes_origin(bytes), "a part of a tensor");
    return status;
}

sd_status sd_computed_verify(sd_computed *self, size_t input, sd_error *err)
{
    sd_computed_input *in = &self->inputs[input];
    sd_bytes *bytes = in->tensor->storage->bytes;
    sd_status status = bytes->source ? sd_source_check_unchanged(bytes->source, err) : SD_OK;
    if (status != SD_OK || in->verified || !bytes->has_crc)
        return status;
    status = check_crc(bytes, err);
    in->verified = status == SD_OK;
    return status;
}
