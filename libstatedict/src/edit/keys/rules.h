/* Applies a list of rules to one key at a time. */
#ifndef SD_EDIT_KEYS_RULES_H
#define SD_EDIT_KEYS_RULES_H

#include "base/memory.h"

#include <statedict/rename.h>

/* What one thread needs to use a list. */
typedef struct sd_matcher {
    const sd_rules *rules;
    bool *matched; /* by rule: whether it has matched anything */
    void *match_data;
    SD_VECTOR(char) result;
} sd_matcher;

/* Call sd_matcher_free() afterwards, whatever the result. */
sd_status sd_matcher_start(sd_matcher *matcher, const sd_rules *rules, sd_error *err);
void sd_matcher_free(sd_matcher *matcher);

/* Whether the globs let a key stay. The key is followed by a NUL. */
bool sd_matcher_keeps(sd_matcher *matcher, sd_text key);

/* Makes the replacements. New text lives in arena, and is followed by a NUL. */
sd_status sd_matcher_replace(sd_matcher *matcher, sd_arena *arena, sd_text *name, sd_error *err);

#endif
