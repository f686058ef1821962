/* Where a rank's share of a DTensor lies within the whole. */
#ifndef SD_FORMATS_RANKS_PLACEMENT_H
#define SD_FORMATS_RANKS_PLACEMENT_H

#include "formats/shared/assembly.h"
#include "torch/distributed.h"

typedef struct sd_mesh {
    sd_placements placements;
    int64_t sizes[SD_MOST_MESH_DIMENSIONS];
} sd_mesh;

/* A split factor mostly just says that later mesh dimensions cut first, as tensor parallelism does
 * before FSDP. Call this once the sizes are set, to put such cuts in their true order. */
void sd_mesh_order_cuts(sd_mesh *mesh);

/* Adds the share of the rank at these coordinates. *fits is false, and nothing is added, if it has
 * another shape than the placements give it. */
sd_status sd_add_share(bool *fits, sd_assembly *assembly, const sd_whole *whole,
                       const sd_mesh *mesh, const sd_saved_chunk *share, sd_error *err);

#endif
