/* Puts tensors together from the chunks that ranks saved. Chunks that lie in the same place are
 * replicas, and must be equal. */
#ifndef SD_FORMATS_SHARED_ASSEMBLY_H
#define SD_FORMATS_SHARED_ASSEMBLY_H

#include "checkpoint/checkpoint.h"

typedef struct sd_saved_chunk {
    sd_tensor *tensor; /* it stands alone */
    const int64_t *offsets;
    uint64_t rank; /* that saved it */
} sd_saved_chunk;

/* Start it as {checkpoint}. It serves for one tensor after another. */
typedef struct sd_assembly {
    sd_checkpoint *checkpoint;
    /* Whole copies may be plain tensors that each rank has for itself; see sd_may_be_own(). */
    bool has_unmarked_copies;
    SD_VECTOR(sd_saved_chunk) chunks;
    sd_arena offsets;
    sd_map storage_of; /* by a digest of its chunks, so that tied weights stay tied */
    sd_arena digests;
    sd_choices differing; /* the names of plain values that are taken from the first rank */
} sd_assembly;

/* The tensor that is being put together. */
typedef struct sd_whole {
    sd_text name;
    sd_dtype dtype;
    size_t rank;
    const int64_t *shape;
    bool is_flat; /* its chunks are ranges of its elements, with one offset each */
} sd_whole;

/* Copies the chunk's description. A chunk without elements is passed over. */
sd_status sd_assembly_add(sd_assembly *assembly, const sd_whole *whole, const sd_tensor *chunk,
                          const int64_t *offsets, uint64_t rank, sd_error *err);

/* Makes the tensor of the chunks added since the last call, and forgets them. */
sd_status sd_assembly_make(sd_node **out, sd_assembly *assembly, const sd_whole *whole,
                           sd_error *err);

/* Forgets them without making anything. */
void sd_assembly_clear(sd_assembly *assembly);

/* Whether two ranks saved the same tensor, or the same value without members. Recorded CRCs answer
 * that without reading, except in a diagnosis. */
sd_status sd_same_on_ranks(bool *same, const sd_assembly *assembly, const sd_node *a,
                           const sd_node *b, sd_error *err);

/* Whether healthy ranks may each have their own values in a plain tensor of this name. */
bool sd_may_be_own(sd_text name, const sd_tensor *tensor);

void sd_assembly_note_own(sd_assembly *assembly, sd_text name);

/* Frees it, and after a success tells the checkpoint of the values that differ. Returns status, or
 * a new failure. */
sd_status sd_assembly_finish(sd_assembly *assembly, sd_status status, sd_error *err);

/* For a tensor or another value that cannot be read from the files of a distributed checkpoint. */
static inline sd_status sd_fail_item(sd_error *err, const char *file, sd_text name,
                                     const char *fault)
{
    return sd_fail_damaged(err, file, "damaged: the item '%.*s' cannot be read: %s",
                           (int)sd_min(name.size, 300), name.data, fault);
}

static inline sd_status sd_fail_unlike_chunk(sd_error *err, const sd_checkpoint *checkpoint,
                                             sd_text name, uint64_t rank)
{
    return sd_fail_with(err, SD_CAUSE_BROKEN_SET,
                        "%s: rank %" PRIu64
                        " has '%.300s' with another dtype or number of dimensions",
                        checkpoint->name, rank, name.data);
}

/* For files that are sound, but that cannot be merged exactly. */
sd_status sd_fail_unmergeable(sd_error *err, const sd_checkpoint *checkpoint, const char *format,
                              ...) SD_PRINTF(3);

#endif
