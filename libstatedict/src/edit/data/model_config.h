/* The JSON files that lie beside a model's weights. */
#ifndef SD_EDIT_DATA_MODEL_CONFIG_H
#define SD_EDIT_DATA_MODEL_CONFIG_H

#include "checkpoint/checkpoint.h"
#include "formats/shared/text_file.h"

/* Sets *path, which the caller frees, to a file in the checkpoint's folder; NULL if it has none. */
sd_status sd_find_beside(char **path, const sd_checkpoint *checkpoint, const char *name,
                         sd_error *err);

/* The members of config.json, and those of params.json that it lacks. NULL if there is neither. */
sd_status sd_read_model_config(json_t **out, const sd_checkpoint *checkpoint, sd_error *err);

/* The same for a caller that can do without: files that cannot be read count as absent. */
sd_status sd_try_model_config(json_t **out, const sd_checkpoint *checkpoint, sd_error *err);

#endif
