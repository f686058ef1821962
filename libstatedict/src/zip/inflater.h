/* Compressed records, read through libzip.
 *
 * Reading one from start to end streams it. Any other access first unpacks that record, once, into
 * a temporary file, so that strides and views cost disk space and not memory or repeated work. */
#ifndef SD_ZIP_INFLATER_H
#define SD_ZIP_INFLATER_H

#include "io/bytes.h"

typedef struct sd_inflater sd_inflater;

/* The content of the record at index in the directory. *shared is the archive's inflater, made on
 * first use. NULL if memory ran out. */
sd_bytes *sd_inflater_bytes(sd_inflater **shared, sd_source *source, size_t index, uint64_t size);

/* Has libzip check the archive's structure strictly, and count its records. Writes what libzip
 * objects to, or "". */
sd_status sd_libzip_opinion(char *complaint, size_t capacity, const sd_source *source, size_t count,
                            sd_error *err);

void sd_inflater_release(sd_inflater *inflater);

#endif
