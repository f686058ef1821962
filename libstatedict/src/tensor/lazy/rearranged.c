#include "tensor/lazy/rearranged.h"

#include "tensor/lazy/assembled.h"
#include "tensor/lazy/computed.h"

static void count_elements(sd_tensor *view)
{
    view->count = sd_count_elements(view->shape, view->rank);
}

static void insert_dimension(sd_tensor *view, size_t dim, int64_t size, int64_t stride)
{
    size_t moved = (view->rank++ - dim) * sizeof(int64_t);
    memmove(view->shape + dim + 1, view->shape + dim, moved);
    memmove(view->strides + dim + 1, view->strides + dim, moved);
    view->shape[dim] = size;
    view->strides[dim] = stride;
}

/* Makes two dimensions of one. The stride of a single group is never used, and might overflow. */
static void divide(sd_tensor *view, size_t dim, int64_t groups)
{
    view->shape[dim] /= groups;
    bool is_used = groups > 1 && view->count > 0;
    insert_dimension(view, dim, groups, is_used ? view->shape[dim] * view->strides[dim] : 0);
}

/* The values of source in the shape of like, which has as many elements. */
static const sd_tensor *reshape(sd_pool *pool, const sd_tensor *source, const sd_tensor *like)
{
    const sd_tensor *compact = sd_pool_compact(pool, source);
    sd_tensor *view = compact ? sd_pool_view(pool, like) : NULL;
    if (!view)
        return NULL;
    view->storage = compact->storage;
    view->offset = 0;
    view->conj = view->neg = false;
    sd_row_major_strides(view->shape, view->rank, view->strides);
    return view;
}

const sd_tensor *sd_swap_dimensions(sd_pool *pool, const sd_tensor *tensor, size_t a, size_t b)
{
    sd_tensor *view = sd_pool_view(pool, tensor);
    if (!view)
        return NULL;
    view->shape[a] = tensor->shape[b];
    view->shape[b] = tensor->shape[a];
    view->strides[a] = tensor->strides[b];
    view->strides[b] = tensor->strides[a];
    return view;
}

const sd_tensor *sd_narrow(sd_pool *pool, const sd_tensor *tensor, size_t dim, int64_t groups,
                           int64_t start, int64_t size)
{
    sd_tensor *view = sd_pool_view(pool, tensor);
    sd_tensor *like = sd_pool_view(pool, tensor);
    if (!view || !like)
        return NULL;
    like->shape[dim] = groups * size;
    count_elements(like);
    view->offset = like->offset += like->count > 0 ? start * tensor->strides[dim] : 0;
    if (groups == 1)
        return like;
    divide(view, dim, groups);
    view->shape[dim + 1] = size;
    view->count = like->count;
    return reshape(pool, view, like);
}

/* sd_assemble() opens a part anew for each range, which wastes what the part works out ahead. */
static bool works_ahead(const sd_tensor *part)
{
    const sd_bytes *bytes = part->storage->bytes;
    return bytes->read_memory >= SD_COMPUTED_TILE;
}

/* The parts are divided at dim. whole starts as the first, and gets the size of all. */
static sd_bytes *assemble(sd_pool *pool, sd_tensor *whole, const sd_tensor *const *parts,
                          size_t count, size_t dim)
{
    sd_chunk *chunks = sd_arena_alloc(&pool->arena, count * sizeof *chunks);
    int64_t *offsets = sd_arena_alloc(&pool->arena, count * whole->rank * sizeof *offsets);
    if (!chunks || !offsets)
        return NULL;
    bool reads_ahead = false;
    whole->shape[dim] = 0;
    for (size_t i = 0; i < count; i++, offsets += whole->rank) {
        offsets[dim] = whole->shape[dim];
        chunks[i] = (sd_chunk){.tensor = parts[i], .offsets = offsets};
        whole->shape[dim] += parts[i]->shape[dim];
        reads_ahead |= works_ahead(parts[i]);
    }
    count_elements(whole);
    sd_row_major_strides(whole->shape, whole->rank, whole->strides);
    sd_bytes *bytes = sd_assemble(whole, chunks, count);
    if (bytes && reads_ahead && sd_computed_of(bytes))
        sd_computed_of(bytes)->reads_ahead = true;
    return bytes;
}

const sd_tensor *sd_join(sd_pool *pool, const sd_tensor *const *parts, size_t count, size_t dim,
                         int64_t groups)
{
    const sd_tensor **divided = sd_arena_alloc(&pool->arena, count * sizeof *divided);
    sd_tensor *like = sd_pool_view(pool, parts[0]);
    if (!divided || !like)
        return NULL;
    size_t filled = 0;
    like->shape[dim] = 0;
    for (size_t i = 0; i < count; i++) {
        sd_tensor *view = sd_pool_view(pool, parts[i]);
        if (!view)
            return NULL;
        like->shape[dim] += view->shape[dim];
        divide(view, dim, groups);
        if (view->count > 0)
            divided[filled++] = view;
    }
    count_elements(like);
    if (filled == 0)
        return like;
    const sd_tensor **result = sd_pool_result(pool, "join", dim, divided, filled);
    sd_tensor *whole = result && !*result ? sd_pool_view(pool, divided[0]) : NULL;
    if (whole)
        *result =
            sd_pool_wrap(pool, like, like->dtype, assemble(pool, whole, divided, filled, dim + 1));
    return result ? *result : NULL;
}

const sd_tensor *sd_take_slice(sd_pool *pool, const sd_tensor *tensor, size_t dim, int64_t index)
{
    sd_tensor *view = sd_pool_view(pool, sd_narrow(pool, tensor, dim, 1, index, 1));
    if (!view)
        return NULL;
    size_t moved = (--view->rank - dim) * sizeof(int64_t);
    memmove(view->shape + dim, view->shape + dim + 1, moved);
    memmove(view->strides + dim, view->strides + dim + 1, moved);
    return view;
}

const sd_tensor *sd_repeat(sd_pool *pool, const sd_tensor *tensor, size_t dim, int64_t times)
{
    sd_tensor *view = sd_pool_view(pool, tensor);
    if (!view)
        return NULL;
    insert_dimension(view, dim, times, 0);
    count_elements(view);
    return view;
}

const sd_tensor *sd_interleave(sd_pool *pool, const sd_tensor *tensor, size_t dim, int64_t rows,
                               int64_t columns)
{
    sd_tensor *view = sd_pool_view(pool, tensor);
    if (!view || view->count == 0)
        return view;
    divide(view, dim, view->shape[dim] / (rows * columns));
    divide(view, dim + 1, rows);
    return reshape(pool, sd_swap_dimensions(pool, view, dim + 1, dim + 2), tensor);
}
