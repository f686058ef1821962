#include "torch/distributed.h"

#include "torch/tensor_calls.h"

static bool is_distributed_class(const sd_node *class)
{
    return class && class->kind == SD_NODE_GLOBAL &&
           sd_text_starts(*class->module, sd_text_of("torch.distributed."));
}

static const sd_node *unwrapped(const sd_node *node)
{
    return sd_parameter_data(node) ? sd_parameter_data(node) : node;
}

static bool is_named(const sd_node *node, const char *name)
{
    const sd_node *class = sd_is(node, SD_NODE_OBJECT) ? sd_class_of(unwrapped(node)) : NULL;
    return is_distributed_class(class) && sd_text_is(*class->name, name);
}

bool sd_is_dtensor(const sd_node *node)
{
    return is_named(node, "DTensor");
}

bool sd_is_distributed(const sd_node *node)
{
    return sd_is_dtensor(node) || is_named(node, "ShardedTensor");
}

bool sd_is_per_process(const sd_node *class, const sd_node *name)
{
    static const char *const names[] = {"_hash", "_thread_id", "_coordinate_on_dim",
                                        "_dim_group_infos", "_dim_group_names"};
    if (!is_distributed_class(class))
        return false;
    for (size_t i = 0; i < SD_COUNT_OF(names); i++) {
        if (sd_is_text(name, names[i]))
            return true;
    }
    return sd_is_text(name, "_rank") && sd_text_is(*class->name, "DeviceMesh");
}

static const sd_node *spec_field(const sd_node *dtensor, const char *name)
{
    return sd_any_attribute(sd_any_attribute(unwrapped(dtensor), "_spec"), name);
}

static const sd_node *mesh_field(const sd_node *dtensor, const char *name)
{
    return sd_any_attribute(spec_field(dtensor, "mesh"), name);
}

/* (local shards, metadata of all, ranks, sharding spec, whether it uses RPC) */
static const sd_node *sharded_field(const sd_node *node, size_t index)
{
    return sd_item(sd_tensor_attributes(unwrapped(node)), index);
}

static bool read_count(int64_t *number, const sd_node *node)
{
    *number = sd_is(node, SD_NODE_INT) ? node->integer : -1;
    return *number >= 0 && *number <= INT32_MAX;
}

const sd_node *sd_local_shards(const sd_node *node)
{
    const sd_node *shards = is_named(node, "ShardedTensor") ? sharded_field(node, 0) : NULL;
    return sd_is_sequence(shards) ? shards : NULL;
}

static const sd_node *offsets_of(const sd_node *shard)
{
    return sd_any_attribute(sd_any_attribute(shard, "metadata"), "shard_offsets");
}

bool sd_read_local_shard(const sd_node **tensor, int64_t *offsets, size_t rank,
                         const sd_node *shard)
{
    size_t found;
    *tensor = sd_any_attribute(shard, "tensor");
    return *tensor && sd_read_size(offsets, &found, offsets_of(shard)) && found == rank;
}

const sd_node *sd_local_tensor(const sd_node *node)
{
    const sd_node *shards = sd_local_shards(node);
    if (shards)
        return shards->count == 1 ? sd_any_attribute(shards->items[0], "tensor") : NULL;
    return sd_is_dtensor(node) ? sd_any_attribute(unwrapped(node), "_local_tensor") : NULL;
}

bool sd_holds_slice(const sd_node *node, uint64_t count)
{
    if (!sd_is_dtensor(node))
        return sd_is_distributed(node);
    const sd_tensor *local = sd_node_tensor(sd_local_tensor(node));
    const sd_node *placements = spec_field(node, "placements");
    bool replicated = sd_is_sequence(placements);
    for (size_t d = 0; d < SD_MAX_RANK && sd_item(placements, d); d++)
        replicated &= is_named(sd_item(placements, d), "Replicate");
    return !replicated || (local && local->count != count);
}

static size_t find_position(sd_node *items[SD_MAX_RANK], const sd_node *node)
{
    const sd_node *placements = spec_field(node, "placements");
    const sd_node *numbers = sd_is_dtensor(node) ? mesh_field(node, "_coordinate_on_dim")
                                                 : offsets_of(sd_item(sd_local_shards(node), 0));
    size_t count = 0;
    for (size_t d = 0; d < SD_MAX_RANK && sd_item(numbers, d); d++) {
        if (!is_named(sd_item(placements, d), "Replicate"))
            items[count++] = sd_item(numbers, d);
    }
    return count;
}

bool sd_make_slice_position(sd_node **out, sd_graph *graph, const sd_node *node)
{
    sd_node *items[SD_MAX_RANK];
    *out = NULL;
    if (!sd_is_dtensor(node) || !spec_field(node, "placements"))
        return true;
    size_t count = find_position(items, node);
    *out = sd_make_items(graph, SD_NODE_TUPLE, items, count);
    return *out != NULL;
}

sd_slice_place sd_place_of_slice(const sd_node *node)
{
    sd_node *items[SD_MAX_RANK];
    sd_slice_place place;
    sd_line line = sd_line_start(place.text, sizeof place.text);
    sd_line_add(&line, sd_text_of("slice"));
    for (size_t i = 0, count = find_position(items, node); i < count; i++)
        sd_line_printf(&line, " %" PRId64, sd_is(items[i], SD_NODE_INT) ? items[i]->integer : -1);
    uint64_t rank;
    if (!sd_local_tensor(node) && sd_read_saving_rank(&rank, node))
        sd_line_printf(&line, " of rank %" PRIu64, rank);
    sd_line_finish(&line);
    return place;
}

static const char *read_cut(sd_cut *cut, const sd_node *placement, size_t rank)
{
    bool is_strided = is_named(placement, "_StridedShard");
    const sd_node *class = sd_is(placement, SD_NODE_OBJECT) ? sd_class_of(placement) : NULL;
    if (!is_strided && !is_named(placement, "Shard"))
        return is_distributed_class(class) && sd_text_ends(*class->name, "Partial")
                   ? "its placement is Partial, so its values are a sum or another reduction that "
                     "was never carried out"
                   : "its placement is of a kind that this version does not know";
    const sd_node *dim = sd_any_attribute(placement, "dim");
    int64_t dimension = sd_is(dim, SD_NODE_INT) ? dim->integer : INT64_MAX;
    dimension += dimension < 0 ? (int64_t)rank : 0;
    cut->dimension = (int32_t)dimension;
    cut->split_factor = 1;
    if (dimension < 0 || dimension >= (int64_t)rank ||
        (is_strided &&
         (!read_count(&cut->split_factor, sd_any_attribute(placement, "split_factor")) ||
          cut->split_factor == 0)))
        return "its placement is malformed";
    return NULL;
}

/* Each entry is (tensor dimension, the mesh dimensions that cut it, in their order). */
static bool apply_shard_order(sd_placements *out, const sd_node *order)
{
    sd_placements sorted = {out->mesh_rank, .cut_count = 0};
    unsigned seen = 0;
    for (size_t e = 0; e < order->count; e++) {
        const sd_node *mesh_dimensions = sd_argument(order->items[e], 1);
        for (size_t m = 0; sd_item(mesh_dimensions, m); m++) {
            int64_t number;
            size_t i = read_count(&number, mesh_dimensions->items[m]) ? 0 : out->cut_count;
            while (i < out->cut_count && out->cuts[i].mesh_dimension != number)
                i++;
            if (i == out->cut_count || (seen & 1U << i))
                return false;
            seen |= 1U << i;
            sorted.cuts[sorted.cut_count++] = out->cuts[i];
        }
    }
    bool is_complete = sorted.cut_count == out->cut_count;
    *out = sorted;
    return is_complete;
}

const char *sd_read_placements(sd_placements *out, const sd_node *dtensor, size_t rank)
{
    const sd_node *placements = spec_field(dtensor, "placements");
    *out = (sd_placements){0};
    if (!sd_is_sequence(placements) || placements->count > SD_MOST_MESH_DIMENSIONS)
        return "its placements are pickled in a form that this version does not know";
    out->mesh_rank = placements->count;
    bool is_strided = false;
    for (size_t m = 0; m < placements->count; m++) {
        if (is_named(placements->items[m], "Replicate"))
            continue;
        sd_cut *cut = &out->cuts[out->cut_count++];
        cut->mesh_dimension = (int32_t)m;
        const char *obstacle = read_cut(cut, placements->items[m], rank);
        if (obstacle)
            return obstacle;
        is_strided |= is_named(placements->items[m], "_StridedShard");
    }
    const sd_node *order = spec_field(dtensor, "shard_order");
    return is_strided || !sd_is_sequence(order) || apply_shard_order(out, order)
               ? NULL
               : "its shard_order does not match its placements";
}

bool sd_read_coordinates(int64_t coordinates[SD_MOST_MESH_DIMENSIONS], const sd_node *dtensor,
                         size_t mesh_rank)
{
    const sd_node *numbers = mesh_field(dtensor, "_coordinate_on_dim");
    bool ok = sd_is_sequence(numbers) && numbers->count == mesh_rank &&
              mesh_rank <= SD_MOST_MESH_DIMENSIONS;
    for (size_t m = 0; m < mesh_rank && ok; m++)
        ok = read_count(&coordinates[m], numbers->items[m]);
    return ok;
}

/* The numbers of a mesh's ranks, in row-major order. */
static const sd_node *ranks_of(const sd_node *mesh)
{
    const sd_node *ranks = sd_any_attribute(mesh, "_flatten_rank_map");
    ranks = ranks ? ranks : sd_any_attribute(mesh, "_flatten_mesh_list");
    return sd_is_sequence(ranks) ? ranks : NULL;
}

uint64_t sd_count_sharing_ranks(const sd_node *node)
{
    const sd_node *ranks = ranks_of(spec_field(node, "mesh"));
    int64_t count;
    if (ranks)
        return ranks->count;
    return read_count(&count, sd_any_attribute(sharded_field(node, 2), "local_world_size"))
               ? (uint64_t)count
               : 0;
}

/* Older releases keep the mesh as a tensor, and the rank only as its place in that. */
static const sd_node *rank_at_coordinates(const sd_node *dtensor)
{
    const sd_tensor *mesh = sd_node_tensor(mesh_field(dtensor, "mesh"));
    int64_t coordinates[SD_MOST_MESH_DIMENSIONS];
    if (!mesh || !sd_read_coordinates(coordinates, dtensor, mesh->rank))
        return NULL;
    uint64_t index = 0;
    for (size_t m = 0; m < mesh->rank; m++)
        index = index * (uint64_t)mesh->shape[m] + (uint64_t)coordinates[m];
    return sd_item(ranks_of(spec_field(dtensor, "mesh")), index);
}

bool sd_read_saving_rank(uint64_t *number, const sd_node *node)
{
    int64_t found;
    bool known = read_count(&found, mesh_field(node, "_rank")) ||
                 read_count(&found, rank_at_coordinates(node)) ||
                 read_count(&found, sd_any_attribute(sharded_field(node, 2), "global_rank"));
    if (known)
        *number = (uint64_t)found;
    return known;
}

uint64_t sd_least_world_size(const sd_node *node)
{
    const sd_node *ranks = ranks_of(spec_field(node, "mesh"));
    int64_t number;
    uint64_t size =
        read_count(&number, sd_any_attribute(sharded_field(node, 2), "global_world_size"))
            ? (uint64_t)number
            : 0;
    for (size_t i = 0; sd_item(ranks, i); i++)
        size = read_count(&number, ranks->items[i]) ? sd_max(size, (uint64_t)number + 1) : size;
    return size;
}
