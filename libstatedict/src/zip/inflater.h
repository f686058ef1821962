/* Compressed records, read through libzip.
 *
 * Reading one from start to end streams it. Any other access first unpacks that record, once, into
 * a temporary file, so that strides and views cost disk space and not memory or repeated work. */
#ifndef SD_ZIP_INFLATER_H
#define SD_ZIP_INFLATER_H

#include "base/bytes.h"

typedef struct sd_inflater sd_inflater;

/* The content of the record at index in the directory. *shared is the archive's inflater, made on
 * first use. NULL if memory ran out. */
sd_bytes *sd_inflater_bytes(sd_inflater **shared, sd_source *source, size_t index, uint64_t size);

void sd_inflater_release(sd_inflater *inflater);

#endif
