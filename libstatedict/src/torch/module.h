/* Whole pickled torch.nn.Module objects. */
#ifndef SD_TORCH_MODULE_H
#define SD_TORCH_MODULE_H

#include "checkpoint/checkpoint.h"

bool sd_is_module(const sd_node *node);

/* Makes the dict that module.state_dict() would return. *paths_left bounds the work. */
sd_status sd_module_state_dict(sd_node **out, sd_checkpoint *checkpoint, const sd_node *module,
                               uint64_t *paths_left, sd_error *err);

/* If node only wraps another model, as DataParallel does, lends that model, and through *name the
 * component that the wrapper adds to its keys. Otherwise NULL. */
sd_node *sd_wrapped_model(const sd_node *node, const char **name);

/* Makes the object that DataParallel(model) is on a machine without GPUs. NULL if memory ran out.
 */
sd_node *sd_make_data_parallel(sd_graph *graph, sd_node *model);

#endif
