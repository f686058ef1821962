/* Collects the ranks' shares of one DTensor or ShardedTensor, and makes the whole of them. */
#ifndef SD_FORMATS_RANKS_SHARES_H
#define SD_FORMATS_RANKS_SHARES_H

#include "formats/ranks/placement.h"
#include "formats/ranks/set.h"

typedef struct sd_shares {
    const sd_node *first; /* as rank 0 has it */
    sd_whole whole;
    sd_mesh mesh;
    /* In a DTensor's, the offsets are the coordinates. The rank is an index in the set's files. */
    SD_VECTOR(sd_saved_chunk) saved;
    sd_node *merged;
} sd_shares;

/* The name must outlive the shares. */
sd_status sd_shares_start(sd_shares *shares, const sd_checkpoint *whole, const sd_node *first,
                          sd_text name, sd_error *err);

/* node is what the file has in that place, and may be NULL. */
sd_status sd_shares_add(sd_shares *shares, sd_arena *arena, const sd_checkpoint *whole,
                        const sd_rank_set *set, size_t file, const sd_node *node, sd_error *err);

/* Sets merged, and frees what was saved. */
sd_status sd_shares_merge(sd_shares *shares, sd_assembly *assembly, const sd_rank_set *set,
                          sd_error *err);
void sd_shares_free(sd_shares *shares);

#endif
