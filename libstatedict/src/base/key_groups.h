/* Folds keys that differ only in numbers, as in layers.{0..31}.experts.{0..3,7}.bias. A group
 * stands for exactly the keys that its braces expand to. */
#ifndef SD_BASE_KEY_GROUPS_H
#define SD_BASE_KEY_GROUPS_H

#include "base/memory.h"

typedef struct sd_key_group {
    sd_text name;
    const char *remark; /* only keys with the same one are folded */
    uint64_t keys;
    size_t first;    /* the index that its first key had before folding */
    size_t unfolded; /* the size of the start of name that may have numbers left to fold */
} sd_key_group;

typedef SD_VECTOR(sd_key_group) sd_key_groups;

/* Both are false if memory ran out. Groups keep the order of their first keys. */
bool sd_key_groups_add(sd_key_groups *groups, sd_text key, const char *remark);
bool sd_key_groups_fold(sd_key_groups *groups, sd_arena *arena);

#endif
