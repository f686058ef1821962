/* Between the files of sharded ranks, only what is replicated can be compared. */
#ifndef SD_COMPARE_SLICES_H
#define SD_COMPARE_SLICES_H

#include "torch/distributed.h"
#include "view/path.h"

#define SD_OWN_SLICE_REASON "a slice that no other input has"

/* False for a value that every rank has alike. Otherwise *place is the same for exactly those ranks
 * that should have equal values there. */
bool sd_find_slice(sd_slice_place *place, const sd_checkpoint *checkpoint, const sd_path *path,
                   const sd_node *value);

/* What there is to compare of such a value. Its mesh differs between groups of replicas. */
static inline const sd_node *sd_content_of_slice(const sd_node *value)
{
    return sd_node_tensor(sd_local_tensor(value)) ? sd_local_tensor(value) : value;
}

#endif
