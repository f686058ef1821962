/* Model zoos such as detectron2's keep their weights as a dict of numpy arrays. */
#ifndef SD_VIEW_NUMPY_WEIGHTS_H
#define SD_VIEW_NUMPY_WEIGHTS_H

#include "checkpoint/checkpoint.h"

/* Makes tensors of the arrays in such a dict, if it is the root or one of its members. A save still
 * spells them as arrays. The views must be there. */
sd_status sd_adopt_numpy_weights(sd_checkpoint *checkpoint, sd_error *err);

/* Whether an entry is an array with a weight's name that did not become a tensor. */
bool sd_is_array_weight(const sd_node *key, const sd_node *value);

#endif
