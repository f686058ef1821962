#include "edit/data/repack.h"

#include "tensor/lazy/converted.h"
#include "torch/synthesize.h"

/* What the tensors make of one storage. */
typedef struct usage {
    uint64_t needed; /* by its distinct views, were each to get a storage */
    sd_dtype dtype;
    bool covered;     /* one of them is all of it */
    bool mixed;       /* they differ in dtype */
    sd_storage *cast; /* the whole of it, once made */
} usage;

typedef struct repacker {
    sd_checkpoint *checkpoint;
    sd_dtype dtype;
    usage *usages; /* by storage index */
    sd_arena scratch;
    sd_map views;                   /* by their description: a place in packed */
    SD_VECTOR(sd_storage *) packed; /* NULL until made */
} repacker;

/* The elements from the first of a view to its last. */
static uint64_t span_of(const sd_tensor *tensor)
{
    uint64_t span = tensor->count > 0;
    for (size_t d = 0; d < tensor->rank && span > 0; d++)
        span += (uint64_t)(tensor->shape[d] - 1) * (uint64_t)tensor->strides[d];
    return span;
}

/* A view that has no gaps keeps its strides, so channels_last survives and expand() stays small. */
static bool keeps_strides(const sd_tensor *tensor)
{
    return tensor->count > 0 && span_of(tensor) <= tensor->count;
}

/* SD_ABSENT if memory ran out. */
static size_t view_index(repacker *r, const sd_tensor *tensor)
{
    int64_t numbers[4 + 2 * SD_MAX_RANK] = {(int64_t)tensor->storage->index, tensor->offset,
                                            tensor->dtype};
    size_t count = 4;
    if (keeps_strides(tensor)) {
        numbers[3] = (int64_t)span_of(tensor);
    } else {
        numbers[3] = -1 - tensor->conj - 2 * tensor->neg;
        for (size_t d = 0; d < tensor->rank; d++) {
            numbers[count++] = tensor->shape[d];
            numbers[count++] = tensor->strides[d];
        }
    }
    sd_text key = {(const char *)numbers, count * sizeof *numbers};
    size_t index = sd_map_get(&r->views, key);
    if (index != SD_ABSENT)
        return index;
    key.data = sd_arena_copy(&r->scratch, key.data, key.size);
    index = r->packed.count;
    return key.data && sd_map_put(&r->views, key, index) && SD_PUSH(&r->packed, NULL) ? index
                                                                                      : SD_ABSENT;
}

static bool count_use(repacker *r, const sd_tensor *tensor)
{
    usage *u = &r->usages[tensor->storage->index];
    size_t known = r->packed.count;
    size_t view = view_index(r, tensor);
    uint64_t size = sd_min(span_of(tensor), tensor->count) * sd_dtype_size(tensor->dtype);
    if (view == known)
        u->needed = sd_min(u->needed + size, INT64_MAX);
    u->covered |= size == tensor->storage->size && keeps_strides(tensor);
    u->mixed |= u->dtype && u->dtype != tensor->dtype;
    u->dtype = tensor->dtype;
    return view != SD_ABSENT;
}

static sd_storage *add_storage(repacker *r, const sd_tensor *content, sd_dtype dtype)
{
    sd_bytes *bytes = sd_convert_bytes(content, dtype);
    sd_dtype class_dtype = sd_dtype_describe(dtype)->class_stem ? dtype : SD_DTYPE_NONE;
    sd_storage *storage = bytes ? sd_checkpoint_add_storage(r->checkpoint, bytes->size,
                                                            content->storage->device, class_dtype)
                                : NULL;
    if (!storage) {
        sd_bytes_release(bytes);
        return NULL;
    }
    storage->bytes = bytes;
    storage->swap_width = sd_dtype_swap_width(dtype);
    return storage;
}

/* A storage for count stored elements from offset on. */
static sd_storage *add_run(repacker *r, const sd_tensor *tensor, int64_t offset, uint64_t count,
                           sd_dtype dtype)
{
    int64_t numbers[] = {(int64_t)count, 1};
    sd_tensor run = {.dtype = tensor->dtype,
                     .rank = 1,
                     .shape = &numbers[0],
                     .strides = &numbers[1],
                     .offset = offset,
                     .count = count,
                     .storage = tensor->storage};
    return add_storage(r, &run, dtype);
}

/* Points copy, which starts as tensor with the new dtype, at its new storage. */
static bool move_to_own_storage(repacker *r, const sd_tensor *tensor, sd_tensor *copy,
                                int64_t *strides)
{
    size_t view = view_index(r, tensor);
    if (view >= r->packed.count)
        return false;
    sd_storage **own = &r->packed.items[view];
    bool as_run = keeps_strides(tensor);
    if (!*own)
        *own = as_run ? add_run(r, tensor, tensor->offset, span_of(tensor), copy->dtype)
                      : add_storage(r, tensor, copy->dtype);
    copy->storage = *own;
    copy->offset = 0;
    if (!as_run) {
        copy->conj = copy->neg = false;
        if (sd_row_major_strides(copy->shape, copy->rank, strides))
            copy->strides = strides;
    }
    return *own != NULL;
}

static sd_node *repack(repacker *r, const sd_tensor *tensor)
{
    int64_t strides[SD_MAX_RANK];
    sd_tensor copy = *tensor;
    copy.dtype = r->dtype ? r->dtype : tensor->dtype;
    copy.requires_grad = r->dtype && tensor->requires_grad;
    if (!tensor->storage)
        return sd_make_tensor(r->checkpoint, &copy);
    usage *u = &r->usages[tensor->storage->index];
    bool stays_whole = u->covered || u->needed > tensor->storage->size;
    if (!stays_whole || (u->mixed && r->dtype))
        return move_to_own_storage(r, tensor, &copy, strides) ? sd_make_tensor(r->checkpoint, &copy)
                                                              : NULL;
    if (r->dtype && !u->cast)
        u->cast =
            add_run(r, tensor, 0, tensor->storage->size / sd_dtype_size(tensor->dtype), r->dtype);
    copy.storage = r->dtype ? u->cast : tensor->storage;
    return copy.storage ? sd_make_tensor(r->checkpoint, &copy) : NULL;
}

bool sd_repack(sd_node **made, sd_checkpoint *checkpoint, const sd_nodes *tensors, sd_dtype dtype)
{
    repacker r = {.checkpoint = checkpoint, .dtype = dtype};
    r.usages = calloc(checkpoint->storages.count + 1, sizeof *r.usages);
    bool ok = r.usages != NULL;
    for (size_t i = 0; i < tensors->count && ok; i++) {
        const sd_tensor *tensor = sd_node_tensor(tensors->items[i]);
        ok = !tensor->storage || count_use(&r, tensor);
    }
    for (size_t i = 0; i < tensors->count && ok; i++) {
        const sd_node *node = tensors->items[i];
        if (!made[node->id])
            made[node->id] = repack(&r, sd_node_tensor(node));
        ok = made[node->id] != NULL;
    }
    free(r.usages);
    free(r.packed.items);
    sd_map_free(&r.views);
    sd_arena_free(&r.scratch);
    return ok;
}
