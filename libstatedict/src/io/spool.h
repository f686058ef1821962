/* Collects a stream in a temporary file, since every format must be read out of order. */
#ifndef SD_IO_SPOOL_H
#define SD_IO_SPOOL_H

#include "io/source.h"

/* Creates a file without a name in $TMPDIR, or else /var/tmp, which unlike /tmp is on disk. */
sd_status sd_scratch_file(int *fd, sd_error *err);

/* The first failure sticks in status, and later calls do nothing. */
typedef struct sd_spool {
    const char *name;
    sd_file_info named; /* the file of that name, from which the stream comes */
    sd_error *err;
    sd_status status;
    int fd;
    uint64_t size;
    uint8_t *block; /* SD_BLOCK_SIZE bytes for the caller to fill */
} sd_spool;

sd_spool sd_spool_start(const char *name, sd_error *err);

/* Appends the first size bytes of the block. */
void sd_spool_add(sd_spool *spool, size_t size);

/* Appends all that can be read from fd. */
void sd_spool_drain(sd_spool *spool, int fd);

/* Releases the spool, whatever its status. */
sd_status sd_spool_finish(sd_source **out, sd_spool *spool, bool map);

#endif
