/* Copies values into a checkpoint from any other. */
#ifndef SD_VIEW_IMPORT_H
#define SD_VIEW_IMPORT_H

#include "torch/synthesize.h"

/* A deep copy, with its sharing and cycles, recognised and with views. */
sd_status sd_import(sd_node **out, sd_checkpoint *checkpoint, const sd_node *value, sd_error *err);

sd_status sd_import_tensor(sd_node **out, sd_checkpoint *checkpoint, const sd_tensor *tensor,
                           sd_error *err);

/* NULL if memory ran out. */
sd_node *sd_import_storage_use(sd_checkpoint *checkpoint, const sd_storage_use *use);

/* Gives a node of the checkpoint to use in place of a copy of the original, or else NULL. */
typedef sd_node *sd_replacer(void *context, const sd_node *original);

sd_status sd_import_replacing(sd_node **out, sd_checkpoint *checkpoint, const sd_node *value,
                              sd_replacer *replace, void *context, sd_error *err);

#endif
