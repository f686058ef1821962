/* The components that wrapper modules add to keys. */
#ifndef SD_TORCH_KEY_WRAPPERS_H
#define SD_TORCH_KEY_WRAPPERS_H

#include "base/memory.h"

#define SD_PARALLEL_PREFIX "module."

/* Where "module." counts as a wrapper. It is also a name for real children, so edits take it only
 * from the start. The other wrappers count at any depth. */
typedef enum sd_module_reach { SD_LEADING_MODULE, SD_ANY_MODULE, SD_NO_MODULE } sd_module_reach;

typedef struct sd_split_key {
    sd_text bare;
    sd_text wrappers; /* joined, each with its dot */
    size_t head_size; /* of the key, up to the end of its last wrapper */
    size_t modules;   /* how many of them are "module." */
} sd_split_key;

/* Of the wrappers that both keys start with. */
size_t sd_shared_wrappers_size(sd_text a, sd_text b);

/* Both texts end in a NUL if key does. False if memory ran out. */
bool sd_split_wrappers(sd_split_key *out, sd_arena *arena, sd_text key, sd_module_reach reach);

#endif
