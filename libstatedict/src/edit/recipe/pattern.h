/* Keys with placeholders, such as "h.{n}.attn.{rest*}". */
#ifndef SD_EDIT_RECIPE_PATTERN_H
#define SD_EDIT_RECIPE_PATTERN_H

#include "base/memory.h"

enum { SD_MOST_PLACEHOLDERS = 16 };

/* The placeholders of one step. A set of them has a bit for each. */
typedef struct sd_placeholders {
    sd_text names[SD_MOST_PLACEHOLDERS];
    size_t count;
    uint32_t starred;
} sd_placeholders;

typedef struct sd_pattern {
    const char *text;
    uint32_t placeholders;
} sd_pattern;

/* What each placeholder stands for. */
typedef struct sd_binding {
    sd_text values[SD_MOST_PLACEHOLDERS];
} sd_binding;

/* Adds the pattern's placeholders to known. The text is lent. Returns what is wrong, or NULL. */
const char *sd_pattern_parse(sd_pattern *out, sd_placeholders *known, const char *text);

/* Each placeholder takes as much as it can, from left to right. *steps counts the work done; past
 * a limit, which no real key comes near, the result is false and *steps is UINT64_MAX. */
bool sd_pattern_match(sd_binding *out, const sd_pattern *pattern, const sd_placeholders *known,
                      sd_text key, uint64_t *steps);

/* NULL data if memory ran out. */
sd_text sd_pattern_fill(sd_arena *arena, const sd_pattern *pattern, const sd_placeholders *known,
                        const sd_binding *binding);

#endif
