/* Serves the columns of a matrix. One column takes a read for each row, but those reads can bring
 * the next columns along, which are likely to be asked for next. */
#ifndef SD_IO_STRIPS_H
#define SD_IO_STRIPS_H

#include "io/bytes.h"

/* Some runs of bytes, each of the same size, at equal distances. */
typedef struct sd_runs {
    uint64_t offset;
    uint64_t size;
    uint64_t stride;
    uint64_t count;
} sd_runs;

/* Whether a strip of these bytes could hold several sets of runs like these. */
bool sd_fits_strip(const sd_bytes *bytes, sd_runs runs);

/* Gets the first run's address, and the distance to the next. They are valid during the call. */
typedef void sd_strip_fn(void *context, const uint8_t *first, uint64_t stride);

/* Any thread may call it. The strips belong to the source, and take at most 12 MB. */
sd_status sd_read_through_strip(const sd_bytes *bytes, sd_runs runs, sd_strip_fn *use,
                                void *context, sd_error *err);

#endif
