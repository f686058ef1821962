/* A source's own file, locked for a save in place.
 *
 * While it is held, the source's descriptor is the one that has the lock and that writes. On SMB a
 * lock refuses all other descriptors, and Linux grants a lease only on a file's sole descriptor. */
#ifndef SD_IO_HELD_FILE_H
#define SD_IO_HELD_FILE_H

#include "io/source.h"

typedef struct sd_held_file {
    sd_source *source; /* NULL if another thread holds it */
    int fd;            /* a descriptor of its own, if the source's cannot serve; else -1 */
    bool is_writable;  /* the source's descriptor is, for now */
    bool may_patch;    /* it is also locked, and the file is known by no other name */
} sd_held_file;

/* Fails if another program holds the lock, or has changed the file since it was read. Call
 * sd_held_file_release() afterwards, whatever the result. */
sd_status sd_held_file_take(sd_held_file *file, sd_source *source, sd_error *err);
void sd_held_file_release(sd_held_file *file);

/* Each changes a file that may be patched, unless another program has changed it. The source knows
 * the change as its own, and stays usable. in_one_call is as for sd_os_write_once(). */
sd_status sd_held_write(sd_source *source, uint64_t offset, const void *data, size_t size,
                        bool in_one_call, sd_error *err);
sd_status sd_held_truncate(sd_source *source, uint64_t size, sd_error *err);

/* Sets the version of the file that counts as unchanged, for a caller that knows its content. */
void sd_held_accept(sd_source *source, sd_file_info version);

#endif
