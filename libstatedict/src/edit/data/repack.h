/* Gives tensors storages that hold no more than they need, in their own dtype or in another. */
#ifndef SD_EDIT_DATA_REPACK_H
#define SD_EDIT_DATA_REPACK_H

#include "checkpoint/checkpoint.h"

/* Makes a plain tensor's node for each of the tensors, in made[node id]. They are strided and not
 * quantized. SD_DTYPE_NONE keeps each one's dtype, and clears requires_grad. Tensors that were the
 * same view still share their data. False if memory ran out. */
bool sd_repack(sd_node **made, sd_checkpoint *checkpoint, const sd_nodes *tensors, sd_dtype dtype);

#endif
