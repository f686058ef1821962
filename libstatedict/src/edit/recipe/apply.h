/* One recipe being applied. A step first takes all the entries that it matches out of the dict, so
 * that it may give one of them the key that another had. */
#ifndef SD_EDIT_RECIPE_APPLY_H
#define SD_EDIT_RECIPE_APPLY_H

#include "edit/data/weights.h"
#include "edit/recipe/recipe.h"

typedef struct sd_match {
    sd_named *entry;
    sd_text key;    /* that it had */
    size_t group;   /* matches that make one tensor have the same */
    uint64_t place; /* within its group: the number of its pattern, or its index in a stack */
} sd_match;

typedef struct sd_applying {
    sd_edit edit;
    sd_weights weights;
    const sd_recipe *recipe;
    const char *config_path; /* NULL for the folder's */
    json_t *config;          /* NULL if there is none */
    bool has_read_config;
    const sd_step *step;
    SD_VECTOR(sd_match) matches;
} sd_applying;

#define SD_MATCH_LABEL(match) sd_named_label((match)->key, (match)->entry->tensor).text
#define SD_CHECK_STEP "Correct that step, or check that the recipe is meant for this checkpoint."

/* Works out a number of the current step, which must be at least `least`. A NULL value leaves
 * *number as it is. */
sd_status sd_step_number(int64_t *number, sd_applying *a, const char *field, const json_t *value,
                         int64_t least, sd_error *err);

/* Gives an entry the step's new key number `which`. index fills a placeholder that the match's key
 * does not. */
sd_status sd_step_name(sd_applying *a, sd_named *entry, const sd_match *match, size_t which,
                       int64_t index, sd_error *err);

/* Checks a tensor against the step's "shape", if it has one. */
sd_status sd_step_check_shape(sd_applying *a, sd_text key, const sd_tensor *tensor, sd_error *err);

/* steps.c: applies the current step to one group of matches, in the order of their places. */
sd_status sd_run_step(sd_applying *a, const sd_match *group, size_t count, sd_error *err);

#endif
