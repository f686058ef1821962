#include "formats/ranks/shares.h"

#include "tensor/layout.h"

static const sd_subclass *stated_of(const sd_node *node)
{
    return sd_is_distributed(node) ? sd_value_subclass(node) : NULL;
}

sd_status sd_shares_start(sd_shares *shares, const sd_checkpoint *whole, const sd_node *first,
                          sd_text name, sd_error *err)
{
    const sd_subclass *stated = stated_of(first);
    *shares = (sd_shares){.first = first};
    if (!stated)
        return sd_fail_unmergeable(
            err, whole, "'%.300s' is pickled in a form that this version does not know", name.data);
    shares->whole = (sd_whole){name, stated->dtype, stated->rank, .shape = stated->shape};
    const char *obstacle = sd_is_dtensor(first)
                               ? sd_read_placements(&shares->mesh.placements, first, stated->rank)
                               : NULL;
    return obstacle ? sd_fail_unmergeable(err, whole, "'%.300s': %s", name.data, obstacle) : SD_OK;
}

/* Says how a rank's share contradicts the first, or returns NULL. */
static const char *contradiction(const sd_shares *shares, const sd_node *node)
{
    const sd_subclass *stated = stated_of(node);
    const sd_whole *whole = &shares->whole;
    sd_placements placements;
    if (!node)
        return "is not in it";
    if (!stated || sd_is_dtensor(node) != sd_is_dtensor(shares->first))
        return "is another kind of value there";
    if (stated->dtype != whole->dtype || stated->rank != whole->rank ||
        memcmp(stated->shape, whole->shape, whole->rank * sizeof *whole->shape) != 0)
        return "has another dtype or shape there";
    if (sd_count_sharing_ranks(node) != sd_count_sharing_ranks(shares->first))
        return "is shared by another number of ranks there";
    bool is_placed_alike = !sd_is_dtensor(node) ||
                           (!sd_read_placements(&placements, node, whole->rank) &&
                            memcmp(&placements, &shares->mesh.placements, sizeof placements) == 0);
    return is_placed_alike ? NULL : "has other placements there";
}

static sd_status keep(sd_shares *shares, const sd_checkpoint *whole, const sd_node *local,
                      sd_saved_chunk saved, sd_error *err)
{
    const sd_tensor *tensor = sd_node_tensor(local);
    if (!tensor || !tensor->storage || tensor->quantizer || sd_tensor_layout(tensor) != SD_STRIDED)
        return sd_fail_unmergeable(
            err, whole, "the pieces of '%.300s' are quantized, sparse, meta or of a subclass",
            shares->whole.name.data);
    if (tensor->fault)
        return sd_fail_item(err, whole->name, shares->whole.name, tensor->fault);
    saved.tensor = sd_tensor_detach(tensor);
    if (saved.tensor && saved.offsets && SD_PUSH(&shares->saved, saved))
        return SD_OK;
    sd_tensor_free(saved.tensor);
    return sd_fail_memory(err);
}

static sd_status fail_unplaced(const sd_shares *shares, const sd_checkpoint *whole, sd_error *err)
{
    return sd_fail_unmergeable(err, whole, "a piece of '%.300s' does not say where it lies",
                               shares->whole.name.data);
}

static sd_status add_local_shards(sd_shares *shares, sd_arena *arena, const sd_checkpoint *whole,
                                  size_t file, const sd_node *shards, sd_error *err)
{
    int64_t offsets[SD_MAX_RANK];
    size_t rank = shares->whole.rank;
    sd_status status = shards ? SD_OK : fail_unplaced(shares, whole, err);
    for (size_t i = 0; status == SD_OK && sd_item(shards, i); i++) {
        const sd_node *local;
        if (!sd_read_local_shard(&local, offsets, rank, shards->items[i]))
            return fail_unplaced(shares, whole, err);
        sd_saved_chunk saved = {NULL, sd_arena_copy(arena, offsets, rank * sizeof *offsets), file};
        status = keep(shares, whole, local, saved, err);
    }
    return status;
}

sd_status sd_shares_add(sd_shares *shares, sd_arena *arena, const sd_checkpoint *whole,
                        const sd_rank_set *set, size_t file, const sd_node *node, sd_error *err)
{
    const char *reason = contradiction(shares, node);
    if (reason)
        return sd_fail_foreign_rank(err, whole, &set->files.items[file], "'%.300s' %s",
                                    shares->whole.name.data, reason);
    if (!sd_is_dtensor(node))
        return add_local_shards(shares, arena, whole, file, sd_local_shards(node), err);
    int64_t coordinates[SD_MOST_MESH_DIMENSIONS];
    size_t mesh_rank = shares->mesh.placements.mesh_rank;
    const sd_node *local = sd_local_tensor(node);
    if (!sd_read_coordinates(coordinates, node, mesh_rank)) {
        bool is_outside_mesh = sd_node_tensor(local) && sd_node_tensor(local)->count == 0;
        return is_outside_mesh ? SD_OK : fail_unplaced(shares, whole, err);
    }
    for (size_t m = 0; m < mesh_rank; m++) {
        if (coordinates[m] >= shares->mesh.sizes[m])
            shares->mesh.sizes[m] = coordinates[m] + 1;
    }
    sd_saved_chunk saved = {
        NULL, sd_arena_copy(arena, coordinates, mesh_rank * sizeof *coordinates), file};
    return keep(shares, whole, local, saved, err);
}

sd_status sd_shares_merge(sd_shares *shares, sd_assembly *assembly, const sd_rank_set *set,
                          sd_error *err)
{
    bool is_dtensor = sd_is_dtensor(shares->first);
    sd_status status = SD_OK;
    sd_mesh_order_cuts(&shares->mesh);
    for (size_t i = 0; i < shares->saved.count && status == SD_OK; i++) {
        sd_saved_chunk share = shares->saved.items[i];
        const sd_rank_file *file = &set->files.items[share.rank];
        bool fits = true;
        share.rank = file->number;
        status = is_dtensor
                     ? sd_add_share(&fits, assembly, &shares->whole, &shares->mesh, &share, err)
                     : sd_assembly_add(assembly, &shares->whole, share.tensor, share.offsets,
                                       share.rank, err);
        if (status == SD_OK && !fits)
            status = sd_fail_foreign_rank(err, assembly->checkpoint, file,
                                          "its piece of '%.300s' has not the shape that its "
                                          "placements give it",
                                          shares->whole.name.data);
    }
    sd_shares_free(shares);
    return status == SD_OK ? sd_assembly_make(&shares->merged, assembly, &shares->whole, err)
                           : status;
}

void sd_shares_free(sd_shares *shares)
{
    for (size_t i = 0; i < shares->saved.count; i++)
        sd_tensor_free(shares->saved.items[i].tensor);
    free(shares->saved.items);
    shares->saved.items = NULL;
    shares->saved.count = shares->saved.capacity = 0;
}
