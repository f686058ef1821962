#include "formats/ranks/placement.h"

enum { MOST_RANGES = 1024 };

typedef struct range {
    int64_t start;
    int64_t size;
} range;

/* The indexes that a rank has along one dimension, in its own order. */
typedef struct indexes {
    size_t count;
    int64_t size;
    range ranges[MOST_RANGES];
} indexes;

/* Where a cut goes among those that are in order: after as many on its own dimension as make up
 * its split factor. SD_ABSENT if none do. */
static size_t find_turn(const sd_mesh *mesh, const sd_placements *ordered, const sd_cut *cut)
{
    int64_t parts = 1;
    size_t turn = 0;
    for (; parts < cut->split_factor && turn < ordered->cut_count; turn++) {
        if (ordered->cuts[turn].dimension == cut->dimension)
            parts *= mesh->sizes[ordered->cuts[turn].mesh_dimension];
    }
    return parts == cut->split_factor ? turn : SD_ABSENT;
}

void sd_mesh_order_cuts(sd_mesh *mesh)
{
    sd_placements ordered = {mesh->placements.mesh_rank, .cut_count = 0};
    for (size_t i = mesh->placements.cut_count; i-- > 0;) {
        sd_cut cut = mesh->placements.cuts[i];
        size_t turn = find_turn(mesh, &ordered, &cut);
        if (turn == SD_ABSENT)
            return;
        memmove(ordered.cuts + turn + 1, ordered.cuts + turn,
                (ordered.cut_count++ - turn) * sizeof cut);
        cut.split_factor = 1;
        ordered.cuts[turn] = cut;
    }
    mesh->placements = ordered;
}

/* As torch.chunk, with empty chunks at the end. */
static range chunk_of(range all, int64_t count, int64_t index)
{
    int64_t step = all.size / count + (all.size % count != 0);
    int64_t start = step > 0 && index <= all.size / step ? step * index : all.size;
    return (range){all.start + start, all.size - start < step ? all.size - start : step};
}

/* Adds those of from at the wanted positions. False if there are too many ranges. */
static bool take(indexes *to, const indexes *from, range wanted)
{
    int64_t position = 0;
    for (size_t i = 0; i < from->count && wanted.size > 0; position += from->ranges[i++].size) {
        int64_t skipped = wanted.start - position;
        if (skipped >= from->ranges[i].size)
            continue;
        if (to->count == MOST_RANGES)
            return false;
        int64_t size =
            (int64_t)sd_min((uint64_t)wanted.size, (uint64_t)(from->ranges[i].size - skipped));
        to->ranges[to->count++] = (range){from->ranges[i].start + skipped, size};
        to->size += size;
        wanted = (range){wanted.start + size, wanted.size - size};
    }
    return true;
}

/* The result is one of the two in room. NULL if there are too many ranges. */
static const indexes *find_indexes(indexes room[2], const sd_whole *whole, size_t dimension,
                                   const sd_mesh *mesh, const int64_t *coordinates)
{
    indexes *now = &room[0];
    now->count = 1;
    now->size = whole->shape[dimension];
    now->ranges[0] = (range){0, now->size};
    for (size_t i = 0; i < mesh->placements.cut_count; i++) {
        const sd_cut *cut = &mesh->placements.cuts[i];
        if ((size_t)cut->dimension != dimension)
            continue;
        indexes *next = &room[now == room];
        next->count = 0;
        next->size = 0;
        for (int64_t part = 0; part < cut->split_factor; part++) {
            range own =
                chunk_of(chunk_of((range){0, now->size}, cut->split_factor, part),
                         mesh->sizes[cut->mesh_dimension], coordinates[cut->mesh_dimension]);
            if (part == MOST_RANGES || !take(next, now, own))
                return NULL;
        }
        now = next;
    }
    return now;
}

sd_status sd_add_share(bool *fits, sd_assembly *assembly, const sd_whole *whole,
                       const sd_mesh *mesh, const sd_saved_chunk *share, sd_error *err)
{
    indexes room[2];
    int64_t offsets[SD_MAX_RANK];
    size_t scattered = SD_ABSENT; /* the dimension along which it has several ranges */
    *fits = share->tensor->rank == whole->rank;
    bool is_empty = false;
    for (size_t d = 0; d < whole->rank; d++) {
        const indexes *own = find_indexes(room, whole, d, mesh, share->offsets);
        if (!own || (own->count > 1 && scattered != SD_ABSENT))
            return sd_fail_unmergeable(err, assembly->checkpoint,
                                       "'%.300s' is interleaved too finely", whole->name.data);
        *fits = *fits && own->size == share->tensor->shape[d];
        is_empty |= own->size == 0;
        offsets[d] = own->size > 0 ? own->ranges[0].start : 0;
        scattered = own->count > 1 ? d : scattered;
    }
    /* Releases differ in the shape that they give to an empty share. */
    *fits |= is_empty && share->tensor->count == 0;
    if (!*fits)
        return SD_OK;
    if (scattered == SD_ABSENT || is_empty)
        return sd_assembly_add(assembly, whole, share->tensor, offsets, share->rank, err);

    const indexes *own = find_indexes(room, whole, scattered, mesh, share->offsets);
    int64_t shape[SD_MAX_RANK];
    sd_tensor part = *share->tensor;
    part.shape = memcpy(shape, share->tensor->shape, whole->rank * sizeof *shape);
    sd_status status = SD_OK;
    for (size_t i = 0; own && i < own->count && status == SD_OK; i++) {
        offsets[scattered] = own->ranges[i].start;
        shape[scattered] = own->ranges[i].size;
        part.count = sd_count_elements(shape, whole->rank);
        status = sd_assembly_add(assembly, whole, &part, offsets, share->rank, err);
        part.offset += shape[scattered] * part.strides[scattered];
    }
    return status;
}
