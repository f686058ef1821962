#include "io/bytes.h"

#include "base/memory.h"

#include <stdlib.h>

sd_bytes *sd_bytes_new(size_t struct_size, const sd_bytes_ops *ops, sd_source *source,
                       uint64_t size)
{
    sd_bytes *bytes = calloc(1, struct_size);
    if (!bytes)
        return NULL;
    atomic_init(&bytes->references, 1);
    bytes->ops = ops;
    bytes->source = source ? sd_source_retain(source) : NULL;
    bytes->size = size;
    return bytes;
}

sd_bytes *sd_bytes_range(sd_source *source, uint64_t offset, uint64_t size)
{
    /* A range of a slice is one of the file itself, which the kernel can map and copy. */
    sd_bytes *bytes =
        sd_bytes_new(sizeof *bytes, NULL, source->whole ? source->whole : source, size);
    if (bytes)
        bytes->offset = source->start + offset;
    return bytes;
}

sd_bytes *sd_bytes_retain(sd_bytes *bytes)
{
    atomic_fetch_add(&bytes->references, 1);
    return bytes;
}

void sd_bytes_release(sd_bytes *bytes)
{
    while (bytes && atomic_fetch_sub(&bytes->references, 1) == 1) {
        sd_bytes *origin = bytes->origin;
        if (bytes->ops && bytes->ops->destroy)
            bytes->ops->destroy(bytes);
        sd_source_release(bytes->source);
        free(bytes);
        bytes = origin;
    }
}

const uint8_t *sd_bytes_memory(const sd_bytes *bytes)
{
    return !bytes->ops && bytes->source->memory ? bytes->source->memory + bytes->offset : NULL;
}

const char *sd_bytes_origin(const sd_bytes *bytes)
{
    return bytes->source ? bytes->source->name : "memory";
}

sd_status sd_cursor_read(sd_cursor *cursor, uint64_t offset, void *buffer, size_t size,
                         sd_error *err)
{
    const sd_bytes *bytes = cursor->bytes;
    if (offset > bytes->size || size > bytes->size - offset)
        return sd_fail_damaged(err, sd_bytes_origin(bytes), "a read reaches past its storage");
    if (size == 0)
        return SD_OK;
    uint64_t at = bytes->offset + offset;
    sd_status status = bytes->ops ? bytes->ops->read(cursor, offset, buffer, size, err)
                       : cursor->window
                           ? sd_window_read(cursor->window, bytes->source, at, buffer, size, err)
                           : sd_source_read(bytes->source, at, buffer, size, err);
    if (status == SD_OK && cursor->sum)
        *cursor->sum = (sd_sum){sd_crc(cursor->sum->crc, buffer, size), cursor->sum->size + size};
    return status;
}

void sd_cursor_close(sd_cursor *cursor)
{
    if (cursor->state)
        cursor->bytes->ops->close(cursor);
    cursor->state = NULL;
}

sd_status sd_bytes_read(sd_bytes *bytes, uint64_t offset, void *buffer, size_t size, sd_error *err)
{
    sd_cursor cursor = {.bytes = bytes};
    sd_status status = sd_cursor_read(&cursor, offset, buffer, size, err);
    sd_cursor_close(&cursor);
    return status;
}

sd_status sd_cursor_skim(sd_cursor *cursor, uint64_t start, uint64_t end, void *block,
                         sd_work *work, sd_error *err)
{
    void *room = block ? block : malloc(sd_min(end - start, SD_BLOCK_SIZE) + 1);
    sd_status status = room ? SD_OK : sd_fail_memory(err);
    for (uint64_t at = start; at < end && status == SD_OK; at += SD_BLOCK_SIZE) {
        size_t size = sd_min(end - at, SD_BLOCK_SIZE);
        status = sd_cursor_read(cursor, at, room, size, err);
        if (status == SD_OK)
            status = sd_work_advance(work, cursor->is_extra_pass ? 0 : size, err);
    }
    sd_cursor_close(cursor);
    if (!block)
        free(room);
    return status;
}

sd_status sd_bytes_accept(sd_bytes *bytes, uint32_t crc, sd_error *err)
{
    if (bytes->has_crc && crc != bytes->crc)
        return sd_fail_checksum(err, sd_bytes_origin(bytes), "a tensor's data");
    bytes->read_through = true;
    return SD_OK;
}

enum { CHECK_PIECES = 64 };

typedef struct check {
    sd_bytes *bytes;
    sd_work *work;
    uint64_t piece_size;
    sd_sum sums[CHECK_PIECES];
} check;

static sd_status sum_piece(void *context, size_t index, void *block, sd_error *err)
{
    check *c = context;
    uint64_t start = index * c->piece_size;
    sd_cursor cursor = {.bytes = c->bytes, .sum = &c->sums[index], .is_extra_pass = true};
    return sd_cursor_skim(&cursor, start, sd_min(start + c->piece_size, c->bytes->size), block,
                          c->work, err);
}

sd_status sd_bytes_verify(sd_bytes *bytes, sd_work *work, sd_error *err)
{
    bytes = bytes->has_crc ? bytes : bytes->origin;
    if (!bytes || bytes->read_through)
        return SD_OK;
    size_t count = work && !bytes->ops
                       ? sd_min(1 + bytes->size / (2 * (size_t)SD_BLOCK_SIZE), CHECK_PIECES)
                       : 1;
    check c = {bytes, work, .piece_size = bytes->size / count + 1};
    sd_status status = count > 1 ? sd_work_run(work, count, sum_piece, &c, SD_BLOCK_SIZE, err)
                                 : sum_piece(&c, 0, NULL, err);
    for (size_t i = 1; i < count; i++)
        sd_sum_join(c.sums, c.sums[i]);
    return status == SD_OK ? sd_bytes_accept(bytes, c.sums->crc, err) : status;
}

sd_status sd_unless_bytes_changed(const sd_bytes *bytes, sd_status status, sd_error *err)
{
    const sd_source *source = status == SD_OK || status == SD_ERR_CHECKSUM ? bytes->source : NULL;
    sd_status unchanged = source ? sd_source_check_unchanged(source, err) : SD_OK;
    return unchanged != SD_OK ? unchanged : status;
}

void sd_swap_bytes(void *data, size_t size, size_t width)
{
    uint8_t *group = data;
    for (; width > 1 && size >= width; size -= width, group += width) {
        for (size_t low = 0, high = width - 1; low < high; low++, high--) {
            uint8_t byte = group[low];
            group[low] = group[high];
            group[high] = byte;
        }
    }
}

sd_status sd_fail_checksum(sd_error *err, const char *name, const char *what)
{
    sd_error_fill_damage(err, name, "damaged: %s does not match its checksum (CRC-32)", what);
    if (err)
        err->status = SD_ERR_CHECKSUM;
    return SD_ERR_CHECKSUM;
}
