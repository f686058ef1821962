/* sd-convert's options that remove parts and change tensors. */
#ifndef SD_TOOLS_TENSOR_EDITS_H
#define SD_TOOLS_TENSOR_EDITS_H

#include "common/rewrite.h"

extern const cli_option tensor_edit_options[];

/* Ends the process if those options contradict each other. Returns whether any changes tensors. */
bool check_tensor_edits(void);

sd_status remove_parts(rewrite *job, sd_error *err);

/* Folds, merges an adapter and applies a recipe, in that order. */
sd_status edit_tensors(rewrite *job, sd_dtype later_cast, sd_error *err);

#endif
