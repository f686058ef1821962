/* The persistent ids through which torch.save's pickle names its storages:
 *
 *     ("storage", CLASS, key, location, count)         zip
 *     ("storage", CLASS, key, location, count, view)   legacy; view is None or (key, offset, count)
 *     ("module", CLASS, file, source)                  legacy; stands for CLASS */
#ifndef SD_FORMATS_SHARED_STORAGE_IDS_H
#define SD_FORMATS_SHARED_STORAGE_IDS_H

#include "formats/format.h"
#include "pickle/pickle.h"

/* The keys of one pickle's storages. A zeroed one is empty, and only its map needs freeing. */
typedef struct sd_storage_keys {
    size_t first;    /* index in the checkpoint */
    size_t numbered; /* the keys that count up from "0", as torch.save's do, and so need no map */
    sd_map others;
} sd_storage_keys;

/* The storage's index in the checkpoint, or SD_ABSENT. */
size_t sd_find_storage(const sd_storage_keys *keys, sd_text key);

/* Adds a storage, still without bytes, for each key in the pending nodes from first_pending on. */
sd_status sd_bind_storages(sd_checkpoint *checkpoint, size_t first_pending, sd_storage_keys *keys,
                           const char *name, sd_error *err);

/* Parses the pickle at offset into the checkpoint, and adds its storages in that way. */
sd_status sd_read_with_storages(sd_pickle *pickle, sd_checkpoint *checkpoint, sd_source *source,
                                uint64_t offset, sd_storage_keys *keys, sd_error *err);

/* A checkpoint's pickle, and the storages that it names, in the order of first use. */
typedef struct sd_pickled {
    sd_buffer pickle;
    SD_VECTOR(const sd_storage *) storages;
    uint64_t data_size;
    bool keys_kept; /* every storage has the key that it had in the input, and not its place */
    char number[24];
} sd_pickled;

/* The key of the storage at that place, lent until the next call. */
sd_text sd_pickled_key(sd_pickled *pickled, size_t place);

/* 2, which is all that torch.load takes by default, unless the checkpoint was read in a later
 * protocol and has values that 2 spells badly. */
int sd_protocol_to_write(const sd_checkpoint *checkpoint);

/* format is zip or legacy. Call sd_pickled_free() afterwards, whatever the result. */
sd_status sd_pickle_checkpoint(sd_pickled *out, const sd_saving *saving, sd_format format,
                               sd_error *err);
void sd_pickled_free(sd_pickled *pickled);

#endif
