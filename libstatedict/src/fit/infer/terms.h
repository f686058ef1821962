/* What the words in a module's path say of it, whichever way an implementation spells them. */
#ifndef SD_FIT_INFER_TERMS_H
#define SD_FIT_INFER_TERMS_H

#include "fit/infer/modules.h"

/* The terms that settle what a module is. Each is a bit. */
typedef enum sd_meaning {
    SD_QUERY = 1,
    SD_KEY = 2,
    SD_VALUE = 4,
    SD_GATE = 8,
    SD_UP = 16,
    SD_DOWN = 32,
    SD_ENCODER = 64,
    SD_DECODER = 128,
    SD_CROSS = 256,
    SD_EMBEDDING = 512,
    SD_POSITION = 1024,
} sd_meaning;

enum { SD_MOST_TERMS = 24, SD_LONGEST_TERM = 24 };

/* A path is cut at dots, underscores, digits and capitals. Words that only give a module's type,
 * such as "norm" and "linear", are left out, since they say nothing of its place. */
typedef struct sd_terms {
    char items[SD_MOST_TERMS][SD_LONGEST_TERM];
    size_t count;
    unsigned meanings;
} sd_terms;

void sd_find_terms(sd_terms *out, sd_text path);

/* Which of a layer's projections a module is, by its own name: one bit up to SD_DOWN, or 0. */
unsigned sd_projection_of(const sd_module *module);

/* Whether the names of two modules say that they are different things. */
bool sd_names_conflict(const sd_module *a, const sd_module *b);

#endif
