/* Tensors that PyTorch rebuilds from other tensors: sparse ones, nested ones, and those of devices
 * without storages, such as xla.
 *
 * Each is a strided tensor to whatever reads its elements: a sparse one has a storage with its
 * dense form, and a nested one is its flat buffer. A file gets the original call, with the parts.
 */
#ifndef SD_TORCH_COMPOSITE_H
#define SD_TORCH_COMPOSITE_H

#include "checkpoint/checkpoint.h"
#include "tensor/layout.h"
#include "torch/calls.h"

/* Fills a zeroed tensor if the node is such a call, and one that this version can read. Otherwise
 * it leaves tensor->composite NULL, and the node stays an object with tensors in it. False if
 * memory ran out. */
bool sd_read_composite(sd_tensor *tensor, sd_checkpoint *checkpoint, const sd_node *node,
                       sd_call call);

/* The same for a numpy array that has its view, which becomes a tensor on the CPU. */
bool sd_read_array(sd_tensor *tensor, sd_checkpoint *checkpoint, const sd_node *array);

/* Takes the device anew from the parts or the call, after those were edited. */
void sd_composite_follow_device(const sd_tensor *tensor);

#endif
