/* DeepSpeed's checkpoints. A model file has the state dict in the training dtype, or under stage 3
 * only its buffers, and the shapes of the parameters. The float32 weights and the optimizer's
 * moments are flat vectors, with a part in each rank's optimizer file. The result is the model
 * file's dict, with these two made whole:
 *
 *     "module"      the state dict
 *     "optimizer"   {"state": {PARAMETER: {"step", "exp_avg", ...}}, "param_groups": [...]} */
#ifndef SD_FORMATS_DEEPSPEED_H
#define SD_FORMATS_DEEPSPEED_H

#include "formats/ranks/set.h"

sd_status sd_merge_zero(sd_checkpoint *whole, const sd_rank_set *set, sd_error *err);
sd_status sd_read_universal(sd_checkpoint *whole, const sd_rank_set *set, sd_error *err);

/* The number of ranks that the root of an optimizer file states; 0 if it states none. */
uint64_t sd_zero_partition_count(const sd_node *root);

#endif
