/* Copies values into a checkpoint from any other. */
#ifndef SD_VIEW_IMPORT_H
#define SD_VIEW_IMPORT_H

#include "torch/synthesize.h"

/* A deep copy, with its sharing and cycles, recognised and with views. */
sd_status sd_import(sd_node **out, sd_checkpoint *checkpoint, const sd_node *value, sd_error *err);

sd_status sd_import_tensor(sd_node **out, sd_checkpoint *checkpoint, const sd_tensor *tensor,
                           sd_error *err);

#endif
