/* How one key differs from another, and the rewrites that would make it the other. */
#ifndef SD_FIT_INFER_ALIGNMENT_H
#define SD_FIT_INFER_ALIGNMENT_H

#include "fit/infer/words.h"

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
    size_t shared; /* words, in order */
    size_t count;
    sd_hunk hunks[SD_MOST_HUNKS];
    bool replaces;      /* it both removes and inserts, so neither key contains the other */
    bool moves_layer;   /* a number comes or goes together with other words */
    size_t affinity;    /* parts that removed and inserted words share, as q_proj and q_lin do */
    bool only_synonyms; /* all that it replaces, it replaces by another name for the same thing */
} sd_alignment;

size_t sd_shared_words(sd_words a, sd_words b);

/* False if no rule should turn one into the other: they share nothing, differ in too many places,
 * or number their layers differently. */
bool sd_align(sd_alignment *out, const sd_vocabulary *vocabulary, sd_words from, sd_words to);

/* Rewrites that apply in order, one for each hunk. */
typedef struct sd_script {
    sd_rewrite rewrites[SD_MOST_HUNKS];
    size_t count;
} sd_script;

/* Generality 0 has the least context, and SD_GENERALITIES - 1 matches this key alone. False if
 * the alignment has no script of that generality. */
bool sd_make_script(sd_script *out, const sd_alignment *alignment, const sd_vocabulary *vocabulary,
                    size_t generality);

typedef struct sd_rewritten {
    sd_words name;
    unsigned by; /* a bit for each rewrite that matched */
    sd_word buffers[2][SD_MOST_WORDS];
} sd_rewritten;

/* False if no rewrite matched. */
bool sd_run_script(sd_rewritten *out, const sd_script *script, const sd_vocabulary *vocabulary,
                   sd_words name);

#endif
