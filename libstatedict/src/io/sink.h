/* Fills an output file from start to end. The first failure sticks and turns later calls into
 * no-ops, so a writer checks once, with sd_sink_finish(). */
#ifndef SD_IO_SINK_H
#define SD_IO_SINK_H

#include "base/memory.h"
#include "base/work.h"
#include "io/bytes.h"

enum { SD_FILE_BLOCK = 4096, SD_SINK_BUFFER = 1 << 20 };

typedef struct sd_sink {
    int fd;
    sd_source *patched; /* if set, fd is this held source's, and each write is checked */
    const char *name;
    sd_work *work;
    sd_error *err;
    sd_status status;
    uint64_t position; /* including what is still in the buffer */
    uint8_t *buffer;
    size_t buffered;
    bool no_kernel_copy;
    const sd_source *last_source;
    sd_window window; /* on small storages */
} sd_sink;

sd_sink sd_sink_start(int fd, const char *name, sd_work *work, sd_error *err);

void sd_sink_fail(sd_sink *sink, sd_status status);
void sd_sink_add_in_parts(sd_sink *sink, const void *data, size_t size);

/* Inline, since most additions are a few bytes of a constant size. */
static inline void sd_sink_add(sd_sink *sink, const void *data, size_t size)
{
    if (sink->status != SD_OK || size == 0 || size > SD_SINK_BUFFER - sink->buffered) {
        sd_sink_add_in_parts(sink, data, size);
        return;
    }
    memcpy(sink->buffer + sink->buffered, data, size);
    sink->buffered += size;
    sink->position += size;
}

static inline void sd_sink_add_le(sd_sink *sink, uint64_t value, size_t width)
{
    sd_sink_add(sink, &value, width);
}

void sd_sink_add_buffer(sd_sink *sink, const sd_buffer *buffer);

/* Copies bytes, reversing each group of swap_width if that is above 1.
 *
 * Damage in the input must stay detectable. A format that records CRCs passes crc, and gets the
 * input's own where there is one, so the kernel can copy without us reading. Otherwise the input's
 * CRC is checked on the way, as is that of the bytes' origin. */
void sd_sink_add_bytes(sd_sink *sink, sd_bytes *bytes, size_t swap_width, uint32_t *crc);

/* Writes what is buffered, frees the sink and returns its status. */
sd_status sd_sink_finish(sd_sink *sink);

#endif
