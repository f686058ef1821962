/* Stands in for bytes that a damaged file lacks. Reading them fails. */
#ifndef SD_IO_LOST_H
#define SD_IO_LOST_H

#include "io/bytes.h"

/* The reason is a constant. NULL if memory ran out. No bytes cannot be lost, so size 0 gives an
 * ordinary range. */
sd_bytes *sd_bytes_lost(sd_source *source, uint64_t size, const char *reason);

/* NULL unless they are lost. */
const char *sd_bytes_loss(const sd_bytes *bytes);

#endif
