/* Tells what a training run keeps beside its model: optimizers, RNG state, callbacks and data. */
#ifndef SD_VIEW_TRAINING_STATE_H
#define SD_VIEW_TRAINING_STATE_H

#include "view/path.h"

/* Whether the value has an optimizer's "state", with "param_groups" or fastai's "hypers". */
bool sd_is_optimizer(const sd_node *node);

/* Whether a dict's entry is optimizer state, be it nested or under a flat key such as
 * "optimizer.state.exp_avg.fc.weight". */
bool sd_is_optimizer_entry(const sd_node *key, const sd_node *value);

/* Whether the key is that of a callback, scheduler, data loader or RNG. */
bool sd_names_auxiliary_state(const sd_node *key);

/* Whether the key is that of an average of the weights, or of an adapter. Their tensors may lie in
 * a list, and then make no state dict. */
bool sd_names_other_weights(const sd_node *key);

bool sd_is_rng_state(const sd_node *key, const sd_tensor *tensor);

/* Whether the container is a graph, or a data set of graphs, as PyTorch Geometric saves them. */
bool sd_is_graph_data(const sd_node *container);

#endif
