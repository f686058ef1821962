/* Finds the tensors among a graph's inert calls. calls.h names them, and synthesize.h spells new
 * ones. */
#ifndef SD_TORCH_RECOGNIZE_H
#define SD_TORCH_RECOGNIZE_H

#include "checkpoint/checkpoint.h"
#include "torch/calls.h"

/* Looks at each pending node, once the format has bound the persistent ids to storages. A
 * malformed tensor gets a fault, and the first one is lent through *faulty, which may be NULL. */
sd_status sd_recognize(sd_checkpoint *checkpoint, const sd_tensor **faulty, sd_error *err);

/* Gives a rebuilder's call its tensor at once, unless that is malformed, which is left for
 * sd_recognize() to report. False if memory ran out. */
bool sd_recognize_early(sd_checkpoint *checkpoint, sd_node *node);

/* Whether a tensor with this fault is beyond this library, as opposed to damaged. */
bool sd_fault_is_limit(const char *fault);

#endif
