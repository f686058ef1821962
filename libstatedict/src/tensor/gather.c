#include "tensor/gather.h"

#include "io/strips.h"
#include "numeric/transpose.h"

/* Reading across a gap this small is cheaper than another system call. */
enum { SMALL_GAP = 2048 };

typedef struct dimension {
    uint64_t size;
    uint64_t extent;      /* of the box being copied */
    uint64_t from_stride; /* both in bytes */
    uint64_t to_stride;
} dimension;

typedef struct gatherer {
    sd_cursor *cursor;
    const uint8_t *memory; /* the whole storage, if it is the caller's memory */
    uint8_t *window;
    bool is_part; /* of its storage, whose other parts may be read next */
    size_t width;
    size_t rank;
    dimension dims[SD_MAX_RANK];
} gatherer;

/* Drops dimensions of size 1 and merges neighbours that act as one. */
static void simplify(gatherer *g, const sd_tensor *tensor)
{
    for (size_t d = 0; d < tensor->rank; d++) {
        dimension next = {.size = (uint64_t)tensor->shape[d]};
        if (next.size == 1)
            continue;
        next.from_stride = (uint64_t)tensor->strides[d] * g->width;
        if (g->rank > 0 && g->dims[g->rank - 1].from_stride == next.from_stride * next.size)
            next.size *= g->dims[--g->rank].size;
        g->dims[g->rank++] = next;
    }
    if (g->rank == 0)
        g->dims[g->rank++] = (dimension){.size = 1};
    uint64_t stride = g->width;
    for (size_t d = g->rank; d-- > 0; stride *= g->dims[d].size)
        g->dims[d].to_stride = stride;
}

static inline void copy_each(const dimension *dim, const uint8_t *from, uint8_t *to, size_t width)
{
    for (uint64_t i = 0; i < dim->extent; i++)
        memcpy(to + i * dim->to_stride, from + i * dim->from_stride, width);
}

static void copy_line(const dimension *dim, const uint8_t *from, uint8_t *to, size_t width)
{
    /* Constant widths let the compiler turn each memcpy into one move. */
    if (dim->from_stride == width && dim->to_stride == width)
        memcpy(to, from, dim->extent * width);
    else if (width == 4)
        copy_each(dim, from, to, 4);
    else if (width == 2)
        copy_each(dim, from, to, 2);
    else
        copy_each(dim, from, to, width);
}

/* A dimension before the inner one, along which the input's elements are neighbours; or inner. */
static size_t find_transposed(const gatherer *g, size_t inner)
{
    for (size_t d = 0; d < inner && g->dims[inner].to_stride == g->width; d++) {
        if (g->dims[d].from_stride == g->width && g->dims[d].extent > 1)
            return d;
    }
    return inner;
}

static void copy_box(const gatherer *g, const uint8_t *from, uint8_t *to)
{
    size_t inner = g->rank - 1;
    while (inner > 0 && g->dims[inner].extent == 1)
        inner--;
    uint64_t index[SD_MAX_RANK];
    memset(index, 0, inner * sizeof *index);
    size_t across = find_transposed(g, inner);
    sd_transposition plane = {g->dims[inner].extent, g->dims[across].extent, g->width,
                              g->dims[inner].from_stride, g->dims[across].to_stride};
    for (;;) {
        if (across < inner)
            sd_transpose(&plane, from, to);
        else
            copy_line(&g->dims[inner], from, to, g->width);
        size_t d = inner;
        for (; d > 0 && (++index[d - 1] == g->dims[d - 1].extent || d - 1 == across); d--) {
            from -= (index[d - 1] - 1) * g->dims[d - 1].from_stride;
            to -= (index[d - 1] - 1) * g->dims[d - 1].to_stride;
            index[d - 1] = 0;
        }
        if (d == 0)
            return;
        from += g->dims[d - 1].from_stride;
        to += g->dims[d - 1].to_stride;
    }
}

/* Reads slices that lie far apart next to each other into the window, and copies them together. */
static sd_status read_slices(gatherer *g, dimension *widest, uint64_t slice, uint64_t from,
                             uint8_t *to, sd_error *err)
{
    dimension all = *widest;
    uint64_t group = SD_BLOCK_SIZE / slice;
    sd_status status = SD_OK;
    widest->from_stride = slice;
    for (uint64_t i = 0; i < all.extent && status == SD_OK; i += group) {
        widest->extent = sd_min(group, all.extent - i);
        for (uint64_t j = 0; j < widest->extent && status == SD_OK; j++)
            status = sd_cursor_read(g->cursor, from + (i + j) * all.from_stride,
                                    g->window + j * slice, slice, err);
        if (status == SD_OK)
            copy_box(g, g->window, to + i * all.to_stride);
    }
    *widest = all;
    return status;
}

typedef struct strip_copy {
    gatherer *gatherer;
    dimension *widest;
    uint8_t *to;
} strip_copy;

static void copy_from_strip(void *context, const uint8_t *first, uint64_t stride)
{
    const strip_copy *copy = context;
    uint64_t own = copy->widest->from_stride;
    copy->widest->from_stride = stride;
    copy_box(copy->gatherer, first, copy->to);
    copy->widest->from_stride = own;
}

/* Reads the box at once if it is small and dense; otherwise slices it across its widest stride.
 * Each level of recursion uses up a dimension. */
// NOLINTNEXTLINE(misc-no-recursion)
static sd_status read_box(gatherer *g, uint64_t from, uint8_t *to, sd_error *err)
{
    dimension *widest = NULL;
    uint64_t span = g->width;
    uint64_t size = g->width;
    bool as_stored = true;
    for (dimension *dim = g->dims; dim < g->dims + g->rank; dim++) {
        span += (dim->extent - 1) * dim->from_stride;
        size *= dim->extent;
        as_stored &= dim->extent == 1 || dim->from_stride == dim->to_stride;
        if (dim->extent > 1 && dim->from_stride > (widest ? widest->from_stride : 0))
            widest = dim;
    }
    if (as_stored && span == size)
        return sd_cursor_read(g->cursor, from, to, size, err);
    uint64_t slice = widest ? span - (widest->extent - 1) * widest->from_stride : span;
    bool dense = !widest || widest->from_stride <= slice + SMALL_GAP;
    if (!widest || (dense && span <= SD_BLOCK_SIZE)) {
        sd_status status = sd_cursor_read(g->cursor, from, g->window, span, err);
        if (status == SD_OK)
            copy_box(g, g->window, to);
        return status;
    }
    sd_runs runs = {from, slice, widest->from_stride, widest->extent};
    if (g->is_part && slice == size / widest->extent && sd_fits_strip(g->cursor->bytes, runs))
        return sd_read_through_strip(g->cursor->bytes, runs, copy_from_strip,
                                     &(strip_copy){g, widest, to}, err);
    if (!dense && slice == size / widest->extent && slice <= SD_BLOCK_SIZE)
        return read_slices(g, widest, slice, from, to, err);
    uint64_t extent = widest->extent;
    uint64_t group =
        dense && slice < SD_BLOCK_SIZE ? (SD_BLOCK_SIZE - slice) / widest->from_stride + 1 : 1;
    sd_status status = SD_OK;
    for (uint64_t i = 0; i < extent && status == SD_OK; i += group) {
        widest->extent = sd_min(group, extent - i);
        status = read_box(g, from + i * widest->from_stride, to + i * widest->to_stride, err);
    }
    widest->extent = extent;
    return status;
}

/* Sets the extents to the largest box that starts at the output's byte `start` and stays within
 * size bytes. Returns its size, and adds its place in the storage to *from. */
static uint64_t choose_box(gatherer *g, uint64_t start, uint64_t size, uint64_t *from)
{
    uint64_t box_size = 0;
    for (dimension *dim = g->dims; dim < g->dims + g->rank; dim++) {
        uint64_t index = start / dim->to_stride % dim->size;
        *from += index * dim->from_stride;
        dim->extent = box_size ? dim->size : 1;
        if (!box_size && start % dim->to_stride == 0 && size >= dim->to_stride) {
            dim->extent = sd_min(dim->size - index, size / dim->to_stride);
            box_size = dim->extent * dim->to_stride;
        }
    }
    return box_size;
}

sd_status sd_gather(const sd_tensor *tensor, sd_cursor *cursor, uint64_t first, uint64_t count,
                    void *output, sd_error *err)
{
    gatherer g = {.cursor = cursor, .width = sd_dtype_size(tensor->dtype)};
    simplify(&g, tensor);
    const sd_bytes *bytes = cursor->bytes;
    g.is_part = sd_tensor_size(tensor) <= bytes->size / 2;
    g.memory = !bytes->ops && bytes->source->fd < 0 ? sd_bytes_memory(bytes) : NULL;
    g.window = g.memory ? NULL : malloc(sd_min(bytes->size, SD_BLOCK_SIZE));
    sd_status status = g.memory || g.window ? SD_OK : sd_fail_memory(err);
    uint64_t size = count * g.width;
    for (uint64_t done = 0; done < size && status == SD_OK;) {
        uint64_t from = (uint64_t)tensor->offset * g.width;
        uint8_t *to = (uint8_t *)output + done;
        done += choose_box(&g, first * g.width + done, size - done, &from);
        if (g.memory)
            copy_box(&g, g.memory + from, to);
        else
            status = read_box(&g, from, to, err);
    }
    free(g.window);
    return status;
}
