/* A recipe whose form has been checked. Its numbers stay JSON until it is applied, since they may
 * name entries of the model's configuration. */
#ifndef SD_EDIT_RECIPE_RECIPE_H
#define SD_EDIT_RECIPE_RECIPE_H

#include "edit/recipe/pattern.h"
#include "formats/shared/text_file.h"

#include <statedict/recipe.h>

typedef enum sd_op {
    SD_OP_RENAME,
    SD_OP_TRANSPOSE,
    SD_OP_SPLIT,
    SD_OP_JOIN,
    SD_OP_STACK,
    SD_OP_UNSTACK,
    SD_OP_ROPE,
    SD_OP_RESIZE,
    SD_OP_DROP,
    SD_OP_COUNT
} sd_op;

const char *sd_op_name(sd_op op);

typedef struct sd_patterns {
    sd_pattern *items;
    size_t count;
} sd_patterns;

typedef struct sd_step {
    size_t number; /* from 1 */
    json_t *json;
    sd_op op;
    bool is_reversed;
    sd_placeholders placeholders;
    sd_patterns from;
    sd_patterns to; /* the same as from if the keys stay */
} sd_step;

struct sd_recipe {
    const char *name;
    json_t *json;
    sd_arena arena;
    SD_VECTOR(sd_step) steps;
};

/* The step that undoes one. Returns why there is none, or NULL. */
const char *sd_invert_step(sd_step *out, const sd_step *step);

/* size.c */

typedef enum sd_size_result { SD_SIZE_OK, SD_SIZE_UNKNOWN, SD_SIZE_MALFORMED } sd_size_result;

/* Works out a whole number, or a text such as "head_dim or dim / n_heads". The result is unknown if
 * config, which may be NULL, lacks a name of every alternative, or a division leaves a rest. */
sd_size_result sd_evaluate_size(int64_t *size, const json_t *value, const json_t *config);

#endif
