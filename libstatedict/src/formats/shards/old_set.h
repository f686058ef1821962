/* The set of shards that a save is about to replace. */
#ifndef SD_FORMATS_SHARDS_OLD_SET_H
#define SD_FORMATS_SHARDS_OLD_SET_H

#include "formats/save/inputs.h"

/* The files that an index names, each once. Every key ends in a NUL. */
typedef struct sd_shard_names {
    sd_map set;
    sd_arena texts;
} sd_shard_names;

/* What cannot be read as an index names none. The checkpoint gives the limits. False if memory ran
 * out. Free the names afterwards, whatever the result. */
bool sd_read_shard_names(sd_shard_names *names, const char *index, const sd_checkpoint *checkpoint);
void sd_shard_names_free(sd_shard_names *names);

/* Removes those that are shards beside the index. It spares the checkpoint's own files, unless it
 * is saved in place, and any input that has changed since it was read. */
void sd_remove_old_shards(const sd_shard_names *names, const char *index, const sd_inputs *inputs,
                          bool in_place);

#endif
