/* The calls that PyTorch puts around a strided tensor: a Parameter, a subclass with attributes, and
 * the layouts that keep their numbers in a tensor of their own. */
#ifndef SD_TORCH_TENSOR_CALLS_H
#define SD_TORCH_TENSOR_CALLS_H

#include "checkpoint/checkpoint.h"

/* The tensor within a Parameter; NULL for any other node. */
sd_node *sd_parameter_data(const sd_node *node);

/* The state that a subclass or a Parameter was saved with; NULL if it has none. */
sd_node *sd_tensor_attributes(const sd_node *node);

/* An attribute of such a tensor or of any other object, from its __dict__ or its __slots__. */
sd_node *sd_any_attribute(const sd_node *node, const char *name);

/* Whether a tensor's node, or the one within its Parameter, says no more of its values than its
 * sd_tensor does. False for quantized, sparse and nested tensors. */
bool sd_is_strided(const sd_node *node);

/* The strided tensor that holds a tensor's numbers, which may be the node itself; NULL if there is
 * none. */
sd_node *sd_numbers_of(const sd_node *node);

/* Spells node again around plain, which takes the place of sd_numbers_of(node). The result waits
 * for sd_recognize(). NULL if memory ran out. */
sd_node *sd_rewrap(sd_checkpoint *checkpoint, const sd_node *node, sd_node *plain);

#endif
