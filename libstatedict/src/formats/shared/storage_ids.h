/* The persistent ids through which torch.save's pickle names its storages:
 *
 *     ("storage", CLASS, key, location, count)         zip
 *     ("storage", CLASS, key, location, count, view)   legacy; view is None or (key, offset, count)
 *     ("module", CLASS, file, source)                  legacy; stands for CLASS */
#ifndef SD_FORMATS_SHARED_STORAGE_IDS_H
#define SD_FORMATS_SHARED_STORAGE_IDS_H

#include "formats/format.h"
#include "pickle/pickle.h"

/* Adds a storage, still without bytes, for each key in the pending nodes from first_pending on.
 * by_key receives their indexes in the checkpoint. */
sd_status sd_bind_storages(sd_checkpoint *checkpoint, size_t first_pending, sd_map *by_key,
                           const char *name, sd_error *err);

/* Parses the pickle at offset into the checkpoint, and adds its storages in that way. */
sd_status sd_read_with_storages(sd_pickle *pickle, sd_checkpoint *checkpoint, sd_source *source,
                                uint64_t offset, sd_map *by_key, sd_error *err);

typedef struct sd_keyed_storage {
    const sd_storage *storage;
    sd_text key;
} sd_keyed_storage;

/* A checkpoint's pickle, and the storages that it names, in the order of first use. */
typedef struct sd_pickled {
    sd_buffer pickle;
    SD_VECTOR(sd_keyed_storage) storages;
    uint64_t data_size;
    bool keys_kept; /* every storage has the key that it had in the input */
    sd_arena keys;
} sd_pickled;

/* 2, which is all that torch.load takes by default, unless the checkpoint was read in a later
 * protocol and has values that 2 spells badly. */
int sd_protocol_to_write(const sd_checkpoint *checkpoint);

/* format is zip or legacy. Call sd_pickled_free() afterwards, whatever the result. */
sd_status sd_pickle_checkpoint(sd_pickled *out, const sd_saving *saving, sd_format format,
                               sd_error *err);
void sd_pickled_free(sd_pickled *pickled);

#endif
