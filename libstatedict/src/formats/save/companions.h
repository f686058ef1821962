/* What a loader needs beside a model's weights, such as its configuration and tokenizer. A save
 * from a folder to a folder copies these files. */
#ifndef SD_FORMATS_SAVE_COMPANIONS_H
#define SD_FORMATS_SAVE_COMPANIONS_H

#include "formats/save/inputs.h"

#include <jansson.h>

typedef struct sd_companion {
    char *from;
    char *to;
    sd_output output;
} sd_companion;

typedef struct sd_companions {
    SD_VECTOR(sd_companion) files;
    SD_VECTOR(char *) folders; /* that were made for them */
} sd_companions;

/* Whether path leads to a companion in the folder that the checkpoint was opened as. */
bool sd_is_companion(const sd_checkpoint *checkpoint, const char *path);

/* Whether another checkpoint of that folder, by its name there, is copied as a part of the model.
 */
bool sd_is_copied(const sd_checkpoint *checkpoint, const char *name);

/* Copies those that the folder of saving->path lacks, so far without names, and reports the files
 * that stay behind. Free the companions afterwards, whatever the result. */
sd_status sd_companions_prepare(sd_companions *companions, const sd_saving *saving,
                                const sd_inputs *inputs, sd_error *err);
/* The same between two folders, apart from the subfolders that are keys of skipped. */
sd_status sd_companions_prepare_from(sd_companions *companions, const sd_saving *saving,
                                     const char *from, const char *to, const json_t *skipped,
                                     sd_error *err);
sd_status sd_companions_commit(sd_companions *companions, const sd_saving *saving, sd_error *err);
void sd_companions_free(sd_companions *companions);

#endif
