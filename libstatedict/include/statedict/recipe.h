/* Rename, transpose, split, join and stack a model's tensors, by the steps of a recipe.
 * statedict-recipes(5) describes the file. The new tensors are computed when they are read, so a
 * save does the work in one pass. Only a step that extends a tensor reads it at once. */
#ifndef STATEDICT_RECIPE_H
#define STATEDICT_RECIPE_H

#include <statedict/edit.h>

SD_BEGIN_DECLS

typedef struct sd_recipe sd_recipe;

/* Reads a recipe and checks its form. If no file has that path, it may be the name of an installed
 * recipe, such as "fuse-experts", which a program finds if it links the shared library. A mistake
 * gives SD_ERR_FORMAT, with the number of the step. */
SD_API sd_status sd_recipe_open(sd_recipe **out, const char *path, sd_error *err);

/* The same for a recipe's JSON, in UTF-8. */
SD_API sd_status sd_recipe_parse(sd_recipe **out, const char *json, sd_error *err);

SD_API void sd_recipe_free(sd_recipe *recipe);

typedef struct sd_recipe_options {
    size_t struct_size;
    bool reverse; /* apply the inverses of the steps, from the last to the first */
    /* The JSON file with the sizes that steps name. NULL means config.json and params.json in the
     * checkpoint's folder. */
    const char *config;
} sd_recipe_options;

/* Applies a recipe to the one state dict within the selection. A step that matches no key gives
 * SD_ERR_NOT_FOUND, and one that does not suit its tensors gives SD_ERR_CONFLICT. The checkpoint is
 * then as it was. The log has a warning for each step that is marked as a guess. */
SD_API sd_status sd_checkpoint_apply_recipe(sd_checkpoint *checkpoint, const sd_recipe *recipe,
                                            const sd_recipe_options *how,
                                            const sd_edit_options *options, sd_error *err);

SD_END_DECLS

#endif
