/* A checkpoint's contents as a flat list, depth first and in file order. */
#ifndef STATEDICT_LISTING_H
#define STATEDICT_LISTING_H

#include <statedict/checkpoint.h>

SD_BEGIN_DECLS

typedef struct sd_listing sd_listing;

typedef struct sd_entry {
    const sd_path *path; /* from the checkpoint's root */
    const sd_value *value;
    const sd_tensor *tensor; /* NULL for other values */
    const uint8_t *sha256;   /* NULL before sd_listing_hash(), and for meta tensors */
    bool expanded;           /* its members follow */
    bool is_state_dict;      /* a model's state dict, or a whole model */
    /* Sorting tensors by it gives the order in which the file names them. That is the listing's,
     * except in a distributed checkpoint, whose flat list mixes the members of its dicts. */
    size_t file_order;
} sd_entry;

/* Lists the selected value, then its members, and the members of every container that holds a
 * tensor. A value that is reachable twice is listed twice; cycles are not followed. No tensor data
 * is read. The listing is valid until the checkpoint changes or is freed. */
SD_API sd_status sd_listing_new(sd_listing **out, const sd_checkpoint *checkpoint,
                                const char *selection, sd_error *err);
SD_API void sd_listing_free(sd_listing *listing);

SD_API size_t sd_listing_count(const sd_listing *listing);

/* NULL past the end. */
SD_API const sd_entry *sd_listing_at(const sd_listing *listing, size_t index);

/* Gives every tensor its sd_tensor_sha256(), on several threads. */
SD_API sd_status sd_listing_hash(sd_listing *listing, const sd_work_options *work, sd_error *err);

SD_END_DECLS

#endif
