/* How PyTorch pickles one rank's share of a DTensor or a ShardedTensor, from release 2.4 on. */
#ifndef SD_TORCH_DISTRIBUTED_H
#define SD_TORCH_DISTRIBUTED_H

#include "torch/calls.h"

/* All of these accept any node, also a Parameter around such a tensor. */
bool sd_is_distributed(const sd_node *node);
bool sd_is_dtensor(const sd_node *node);

/* Whether it holds less than all of its count elements. */
bool sd_holds_slice(const sd_node *node, uint64_t count);

/* Whether an attribute of an object of this class only tells which process saved it. */
bool sd_is_per_process(const sd_node *class, const sd_node *name);

/* Sets *out to a tuple of a DTensor's coordinates along the mesh dimensions that divide it, which
 * replicas share. NULL for other nodes. False if memory ran out. */
bool sd_make_slice_position(sd_node **out, sd_graph *graph, const sd_node *node);

/* Text that is the same on all ranks that hold the same share. */
typedef struct sd_slice_place {
    char text[160];
} sd_slice_place;

sd_slice_place sd_place_of_slice(const sd_node *node);

/* The tensor that the rank holds; NULL unless there is exactly one. */
const sd_node *sd_local_tensor(const sd_node *node);

/* The shards that a rank holds of a ShardedTensor; NULL if they cannot be read. */
const sd_node *sd_local_shards(const sd_node *node);

/* One of those. False if its offsets are not rank integers. */
bool sd_read_local_shard(const sd_node **tensor, int64_t *offsets, size_t rank,
                         const sd_node *shard);

enum { SD_MOST_MESH_DIMENSIONS = 8 };

/* One mesh dimension's way of dividing a tensor. As in torch.chunk, the last pieces may be short
 * or empty. With a split factor, each of that many parts is divided, and a rank has one of each. */
typedef struct sd_cut {
    int32_t mesh_dimension;
    int32_t dimension;
    int64_t split_factor;
} sd_cut;

/* What all ranks' shares of a DTensor have in common. It has no padding. */
typedef struct sd_placements {
    size_t mesh_rank;
    size_t cut_count;
    sd_cut cuts[SD_MOST_MESH_DIMENSIONS]; /* in the order in which they apply */
} sd_placements;

/* Says why the shares of a tensor with rank dimensions cannot be placed, or returns NULL. */
const char *sd_read_placements(sd_placements *out, const sd_node *dtensor, size_t rank);

/* False for a rank that is not in the mesh, or whose coordinates cannot be read. */
bool sd_read_coordinates(int64_t coordinates[SD_MOST_MESH_DIMENSIONS], const sd_node *dtensor,
                         size_t mesh_rank);

/* How many ranks share it; 0 if it does not say. */
uint64_t sd_count_sharing_ranks(const sd_node *node);

/* The number of the rank that saved it. False if it does not say. */
bool sd_read_saving_rank(uint64_t *number, const sd_node *node);

/* At least so many ranks were in its job. */
uint64_t sd_least_world_size(const sd_node *node);

#endif
