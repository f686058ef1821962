/* Where the search stands: the file's keys under their present names, and the model's keys that
 * they are paired with. A pair has one name and a shape that fits. */
#ifndef SD_FIT_INFER_SEARCH_H
#define SD_FIT_INFER_SEARCH_H

#include "fit/infer/alignment.h"
#include "fit/needs.h"

typedef struct sd_source_key {
    const sd_slot *slot;
    sd_words original;
    sd_words name;
    size_t target; /* of the same name, whatever its shape; or SD_ABSENT */
    bool fits;     /* that target, though another source may hold it */
} sd_source_key;

typedef struct sd_target_key {
    const sd_slot *slot;
    sd_words name;
    size_t holder; /* the source that it is paired with, or SD_ABSENT */
    size_t trial;  /* the last one that paired it */
} sd_target_key;

typedef SD_VECTOR(size_t) sd_indexes;

/* Both sides are in the order of a hash of their keys. So the files' order cannot matter, and the
 * first few of any list are a fair sample. */
typedef struct sd_search {
    sd_vocabulary vocabulary;
    SD_VECTOR(sd_source_key) sources;
    SD_VECTOR(sd_target_key) targets;
    sd_map target_named;
    sd_indexes paired; /* sources */
    sd_indexes unpaired;
    size_t trials;
    uint64_t work; /* keys looked at */
    sd_arena arena;
    sd_arena new_names;
} sd_search;

/* Call sd_search_free() afterwards. False if memory ran out. */
bool sd_search_start(sd_search *search, const sd_needs *values, const sd_needs *needs);
void sd_search_free(sd_search *search);

/* Gives every source its original name again. */
void sd_search_reset(sd_search *search);

/* False if memory ran out. */
bool sd_search_apply(sd_search *search, const sd_script *script);

/* What a script would do. After a trial on a sample, the numbers are estimates. */
typedef struct sd_score {
    int64_t gained; /* pairs */
    int64_t lost;
    int64_t misshapen; /* more keys that have a target's name but not its shape */
    int64_t crowded;   /* keys that would fit a target that another holds */
    int64_t astray;    /* keys that it renames to no purpose */
    /* The evidence for the rewrite that has the least: */
    size_t support;       /* the pairs that need it */
    bool several_modules; /* they are not all in one */
} sd_score;

/* Tries a script on all sources, or on a sample that includes the example. */
sd_score sd_search_try(sd_search *search, const sd_script *script, size_t example, bool on_all);

/* Whether a sample would be all sources anyway. */
bool sd_search_is_small(const sd_search *search);

#endif
