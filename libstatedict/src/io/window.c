#include "io/window.h"

#include "base/memory.h"

enum { WINDOW_SIZE = 4 * SD_WINDOW_STRIDE };

static bool covers(const sd_window *window, const sd_source *source, uint64_t offset, size_t size)
{
    return window->source == source && offset >= window->offset && size <= window->size &&
           offset - window->offset <= window->size - size;
}

static void move(sd_window *window, const sd_source *source, uint64_t offset)
{
    uint8_t *data = window->data ? window->data : malloc(WINDOW_SIZE);
    size_t size = sd_min(source->size - offset, WINDOW_SIZE);
    bool filled = data && sd_source_read(source, offset, data, size, NULL) == SD_OK;
    *window = (sd_window){filled ? source : NULL, offset, size, data};
}

sd_status sd_window_read(sd_window *window, const sd_source *source, uint64_t offset, void *buffer,
                         size_t size, sd_error *err)
{
    if (!covers(window, source, offset, size) && size <= SD_WINDOW_STRIDE && offset < source->size)
        move(window, source, offset);
    /* A fault in the bytes around those that were asked for is no concern of the caller's. */
    if (!covers(window, source, offset, size))
        return sd_source_read(source, offset, buffer, size, err);
    memcpy(buffer, window->data + (offset - window->offset), size);
    return SD_OK;
}

void sd_window_free(sd_window *window)
{
    free(window->data);
    *window = (sd_window){0};
}
