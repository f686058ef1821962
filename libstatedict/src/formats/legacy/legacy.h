/* torch.save's format before PyTorch 1.6: five pickles, then the data, with nothing between.
 *
 *     pickle   the magic number
 *     pickle   the version, 1001
 *     pickle   facts about the writing machine, which no reader uses
 *     pickle   the object
 *     pickle   the list of storage keys
 *     for each key: an int64 count of elements, then the elements, little-endian */
#ifndef SD_FORMATS_LEGACY_H
#define SD_FORMATS_LEGACY_H

#include "formats/format.h"

/* The opcode LONG1 with the magic number. */
#define SD_LEGACY_MAGIC "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

enum { SD_LEGACY_VERSION = 1001 };

/* The number that precedes a storage's bytes. */
static inline uint64_t sd_legacy_count(const sd_storage *storage)
{
    return storage->size / (storage->class_dtype ? sd_dtype_size(storage->class_dtype) : 1);
}

/* Gives bytes, lost ones if need be, to the storages that follow from offset in this order. Sets
 * *offset to where they end. */
sd_status sd_legacy_salvage(const sd_checkpoint *checkpoint, sd_source *source, uint64_t *offset,
                            sd_storage *const *storages, size_t count, sd_error *err);

sd_status sd_legacy_write(sd_saving *saving, sd_error *err);

#endif
