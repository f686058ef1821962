/* Serves many small reads that lie close together with few system calls. A zeroed one is empty. */
#ifndef SD_IO_WINDOW_H
#define SD_IO_WINDOW_H

#include "io/source.h"

/* Reads that are further apart than this gain nothing from a window. */
enum { SD_WINDOW_STRIDE = 4 << 10 };

typedef struct sd_window {
    const sd_source *source; /* lent */
    uint64_t offset;
    size_t size;
    uint8_t *data;
} sd_window;

/* As sd_source_read(). */
sd_status sd_window_read(sd_window *window, const sd_source *source, uint64_t offset, void *buffer,
                         size_t size, sd_error *err);

void sd_window_free(sd_window *window);

#endif
