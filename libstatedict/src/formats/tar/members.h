/* Walks the files in a tar archive. Each has a header of 512 bytes, and its content is padded to a
 * multiple of that. A long name or a large size comes in an entry of its own before it. */
#ifndef SD_FORMATS_TAR_MEMBERS_H
#define SD_FORMATS_TAR_MEMBERS_H

#include "base/text.h"
#include "io/source.h"

/* Start with {source}. The other fields describe the file that was found last. */
typedef struct sd_tar {
    const sd_source *source;
    uint64_t next;
    char name[256]; /* a longer one loses its start */
    uint64_t offset;
    uint64_t size;
} sd_tar;

bool sd_is_tar(sd_text head);

/* Moves on to the next regular file. *found is false at the end of the archive. */
sd_status sd_tar_next(sd_tar *tar, bool *found, sd_error *err);

#endif
