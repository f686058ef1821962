/* What the JSON files of a model's folder say about its layout and its weights. */
#ifndef SD_FORMATS_SAVE_MODEL_FOLDER_H
#define SD_FORMATS_SAVE_MODEL_FOLDER_H

#include "formats/format.h"
#include "formats/shared/json.h"

/* The folder with the configuration of a checkpoint that was opened as a folder, which the caller
 * frees. That of ranks may lie above them, or in "huggingface". NULL if memory ran out. */
char *sd_find_configuration(const sd_checkpoint *checkpoint);

/* A new object whose keys are the subfolders that a loader also reads: the components of a
 * diffusers pipeline, or the modules of a sentence transformer. NULL if memory ran out. */
json_t *sd_list_components(const char *folder);

/* The content that a companion must have after the checkpoint's edits, which the caller releases.
 * *out is NULL if the file serves as it is. */
sd_status sd_update_companion(sd_source **out, const sd_checkpoint *checkpoint, const char *path,
                              sd_error *err);

/* Gives a notice if the config.json beside saving->path would have loaders round the weights. */
void sd_tell_of_configured_dtype(const sd_saving *saving);

#endif
