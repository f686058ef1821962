/* Finds the tensors among a graph's inert calls. This is the one place that knows how PyTorch
 * spells them; synthesize.h spells new ones. */
#ifndef SD_TORCH_RECOGNIZE_H
#define SD_TORCH_RECOGNIZE_H

#include "checkpoint/checkpoint.h"

/* Looks at each pending node, once the format has bound the persistent ids to storages. A
 * malformed tensor gets a fault, and the first one is lent through *faulty, which may be NULL. */
sd_status sd_recognize(sd_checkpoint *checkpoint, const sd_tensor **faulty, sd_error *err);

/* Whether a tensor with this fault is beyond this library, as opposed to damaged. */
bool sd_fault_is_limit(const char *fault);

/* The dtype that a global such as torch.float32 names; SD_DTYPE_NONE for anything else. */
sd_dtype sd_dtype_of_node(const sd_node *node);

/* The dtype of a class such as torch.FloatStorage or torch.cuda.FloatTensor, given its suffix. */
sd_dtype sd_dtype_of_class_node(const sd_node *node, const char *suffix);

/* NULL unless the node is a tensor. */
static inline sd_tensor *sd_node_tensor(const sd_node *node)
{
    return sd_is(node, SD_NODE_OBJECT) ? node->object->tensor : NULL;
}

#endif
