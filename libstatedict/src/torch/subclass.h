/* Wrapper subclasses, such as DTensor and torchao's tensors. Such a tensor has no storage. Its
 * pickle states a dtype and a shape, and its attributes hold the tensors that are really stored. */
#ifndef SD_TORCH_SUBCLASS_H
#define SD_TORCH_SUBCLASS_H

#include "torch/calls.h"

/* Sets *out to what the node states, or to NULL if it is no wrapper subclass that this version can
 * read. False if memory ran out. */
bool sd_read_subclass(const sd_subclass **out, sd_arena *arena, const sd_node *node);

#endif
