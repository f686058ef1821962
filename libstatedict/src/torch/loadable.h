/* Spells values so that torch.load accepts them with weights_only=True, its default. */
#ifndef SD_TORCH_LOADABLE_H
#define SD_TORCH_LOADABLE_H

#include "checkpoint/checkpoint.h"

/* Set the first three fields and zero the rest. */
typedef struct sd_loadable {
    sd_checkpoint *checkpoint;
    sd_node **copies; /* by node id: zeroed, but for the strided tensors' plain forms */
    bool *refused;    /* by node id, and zeroed */
    bool out_of_memory;
} sd_loadable;

/* A copy for protocol 2 whose calls wait for sd_recognize(). NULL if only running the file's code
 * could make the value, or if memory ran out. */
sd_node *sd_make_loadable(sd_loadable *maker, const sd_node *value);

#endif
