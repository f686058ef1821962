/* Wrapper subclasses, such as DTensor and torchao's tensors. Such a tensor has no storage. Its
 * pickle states a dtype and a shape, and its attributes hold the tensors that are really stored. */
#ifndef SD_TORCH_SUBCLASS_H
#define SD_TORCH_SUBCLASS_H

#include "torch/calls.h"

/* Sets *out to what the node states, or to NULL if it is no wrapper subclass that this version can
 * read. False if memory ran out. */
bool sd_read_subclass(const sd_subclass **out, sd_arena *arena, const sd_node *node);

/* Whether an attribute of an object of this class only tells which process saved it. */
bool sd_is_per_process(const sd_node *class, const sd_node *name);

/* Sets *out to a tuple of a DTensor's coordinates along the mesh dimensions that divide it, which
 * replicas share. NULL for other nodes. False if memory ran out. */
bool sd_make_slice_position(sd_node **out, sd_graph *graph, const sd_node *node);

#endif
