/* All that a whole model holds, in flat dicts under dotted names. */
#ifndef SD_TORCH_MODULE_CONTENTS_H
#define SD_TORCH_MODULE_CONTENTS_H

#include "checkpoint/checkpoint.h"

typedef struct sd_module_contents {
    sd_node *state_dict; /* what module.state_dict() would return */
    /* The non-persistent buffers, and then each layer's class and plain attributes. */
    sd_node *hidden;
    size_t buffers;
} sd_module_contents;

/* *paths_left bounds the work. */
sd_status sd_read_module(sd_module_contents *out, sd_checkpoint *checkpoint, const sd_node *module,
                         uint64_t *paths_left, sd_error *err);

#endif
