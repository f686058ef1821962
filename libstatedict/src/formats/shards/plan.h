/* Which entry goes into which shard, and what the shards are called. */
#ifndef SD_FORMATS_SHARDS_PLAN_H
#define SD_FORMATS_SHARDS_PLAN_H

#include "formats/format.h"

typedef struct sd_planned_shard {
    const char *name; /* relative to the index */
    const char *interim_name;
    sd_format format;
    const sd_shard *old; /* the input's shard that it stands for, or NULL */
    sd_nodes entries;    /* key, value, key, value... */
} sd_planned_shard;

typedef struct sd_shard_plan {
    const sd_node *entries; /* of the checkpoint's root */
    size_t *shard_of;       /* by entry; SD_ABSENT for one that is left out */
    SD_VECTOR(sd_planned_shard) shards;
    uint64_t total_size; /* of the tensors, with shared data counted as often as it is written */
    sd_text folder;      /* of the index, with its slash; empty for the current one */
    sd_arena arena;
} sd_shard_plan;

/* With a largest size, fills shards in order. Otherwise keeps the input's division, and its names
 * where the format stays. Call sd_shard_plan_free() afterwards, whatever the result. */
sd_status sd_plan_shards(sd_shard_plan *plan, const sd_saving *saving, sd_error *err);
void sd_shard_plan_free(sd_shard_plan *plan);

/* Tells of the input's attachments that no planned shard takes over. In place they would be gone
 * for good, so that is refused. */
sd_status sd_review_attachments(const sd_saving *saving, const sd_shard_plan *plan, bool in_place,
                                sd_error *err);

/* Gives part those that its shard takes over. False if memory ran out. */
bool sd_attach_to_shard(sd_checkpoint *part, const sd_checkpoint *whole,
                        const sd_planned_shard *shard);

/* The path of a file beside the index. NULL if memory ran out. */
const char *sd_shard_path(sd_shard_plan *plan, const char *name);

#endif
