/* Replaces a record of a zip file by appending to it. No byte that the file had is changed.
 *
 *     before     records, directory, ending
 *     step 1     records, directory, ending, a hole,                       ending -> old directory
 *     step 2     records, directory, ending, record, zeros, new directory, ending -> old directory
 *     step 3     records, directory, ending, record, zeros, new directory, ending -> new directory
 *
 * Each step is flushed before the next. The last ending starts a sector, so it is written whole or
 * not at all, and step 3 alone turns the old archive into the new one. Before it, readers that
 * follow the ending's offset find the old archive, as PyTorch and libzip do; those that expect the
 * directory right before the ending, as Python's zipfile does, refuse the file. Cutting the file
 * to its former size undoes any of the steps. */
#ifndef SD_ZIP_PATCH_H
#define SD_ZIP_PATCH_H

#include "base/work.h"
#include "zip/archive.h"

typedef struct sd_zip_patch {
    sd_text folder; /* of the new record, without a slash */
    const char *name;
    sd_text content;
    const bool *dropped; /* by index: the records that the new directory leaves out */
    sd_source *file;     /* the zip's file, held for patching; see io/held_file.h */
} sd_zip_patch;

/* A failure leaves the old archive, or whatever another program has written in its place. */
sd_status sd_zip_apply_patch(const sd_zip *zip, const sd_zip_patch *patch, sd_work *work,
                             sd_error *err);

/* The file's size without the remains of a patch that was interrupted before step 3. It is the
 * source's size if there are none. */
sd_status sd_zip_settled_size(uint64_t *size, const sd_zip *zip, sd_error *err);

#endif
