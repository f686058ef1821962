/* How one key differs from another, and the rewrites that would make it the other. */
#ifndef SD_FIT_RULES_ALIGNMENT_H
#define SD_FIT_RULES_ALIGNMENT_H

#include "fit/rules/words.h"

enum { SD_MOST_HUNKS = 6, SD_GENERALITIES = 16 };

/* A stretch where the keys differ. */
typedef struct sd_hunk {
    size_t from; /* its position in each key */
    size_t to;
    size_t removed;
    size_t inserted;
} sd_hunk;

typedef struct sd_alignment {
    sd_words from;
    sd_words to;
    size_t count;
    sd_hunk hunks[SD_MOST_HUNKS];
} sd_alignment;

/* How many words must go and come to turn one into the other, and how many lie between their common
 * start and end. The second keeps numbers that are equal by chance from counting for much. */
size_t sd_word_distance(sd_words a, sd_words b);

/* False if they differ in too many places. */
bool sd_align(sd_alignment *out, sd_words from, sd_words to);

/* A rewrite for one hunk. Generality 0 has the least context, and SD_GENERALITIES - 1 matches this
 * key alone. False if there is none of that generality that a rule could spell. */
bool sd_make_rewrite(sd_rewrite *out, const sd_alignment *alignment, const sd_hunk *hunk,
                     const sd_vocabulary *vocabulary, size_t generality);

#endif
