/* Whole pickled torch.nn.Module objects. */
#ifndef SD_TORCH_MODULE_H
#define SD_TORCH_MODULE_H

#include "checkpoint/checkpoint.h"

/* The child whose name a hook of activation checkpointing takes out of the keys. */
#define SD_CHECKPOINTED_CHILD "_checkpoint_wrapped_module"

/* The dict of a module's attributes, with _parameters, _buffers and _modules. It is the object's
 * state or, as StyleGAN and torch.fx have it, lies in the first argument of a call. NULL if there
 * is none, as in torch.compile's wrapper. */
sd_node *sd_module_attributes(const sd_node *node);

bool sd_is_module(const sd_node *node);

/* Lends a module's child and its name, by position. False past the last. */
bool sd_module_child(const sd_node *module, size_t index, sd_text *name, sd_node **child);

/* If node only wraps another model, as DataParallel does, lends that model, and through *name the
 * component that the wrapper adds to its keys. Otherwise NULL. */
sd_node *sd_wrapped_model(const sd_node *node, const char **name);

/* Makes the object that DataParallel(model) is on a machine without GPUs. NULL if memory ran out.
 */
sd_node *sd_make_data_parallel(sd_graph *graph, sd_node *model);

#endif
