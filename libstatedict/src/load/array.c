/* A tensor's elements at an address: in the file's mapping, in a private mapping, or in a copy. */
#include "base/pieces.h"
#include "tensor/elements.h"

#include <statedict/array.h>

enum {
    COPY_ALIGNMENT = 64,
    MOST_ALIGNMENT = 4096,
    /* A process has only some 65,000 mappings, and one costs more than a copy of less. */
    SMALLEST_MAPPED = 64 << 10,
};

typedef struct array {
    sd_array shown;
    sd_tensor *tensor; /* keeps the bytes alive, and has the shape and strides */
    sd_private_mapping mapping;
    void *copy;
} array;

static uint64_t extent_of(const sd_tensor *tensor)
{
    if (sd_tensor_is_contiguous(tensor))
        return sd_tensor_size(tensor);
    int64_t last = 0;
    for (size_t d = 0; d < tensor->rank; d++)
        last += (tensor->shape[d] - 1) * tensor->strides[d];
    return ((uint64_t)last + 1) * sd_dtype_size(tensor->dtype);
}

/* NULL if the elements have to be copied. */
static void *find_in_place(array *self, const sd_array_options *options)
{
    sd_tensor first = *self->tensor;
    if (options->strided && !sd_dtype_describe(first.dtype)->per_byte)
        first.rank = 0;
    const uint8_t *data = first.count > 0 ? sd_tensor_data(&first, options->alignment) : NULL;
    self->shown.size = extent_of(self->tensor);
    if (!data || !options->writable)
        return (void *)data;
    const sd_source *source = first.storage->bytes->source;
    return source->fd >= 0 && self->shown.size >= SMALLEST_MAPPED
               ? sd_os_map_private(&self->mapping, source->fd, (uint64_t)(data - source->memory),
                                   self->shown.size)
               : NULL;
}

typedef struct copier {
    const sd_tensor *tensor;
    uint8_t *output;
    sd_work *work;
    sd_pieces pieces;
} copier;

static sd_status copy_piece(void *context, size_t task, void *scratch, sd_error *err)
{
    (void)scratch;
    copier *c = context;
    sd_piece piece = sd_pieces_at(&c->pieces, task);
    sd_elements elements = sd_elements_open(c->tensor, piece.start, piece.end);
    sd_status status = SD_OK;
    for (uint64_t at = piece.start; at < piece.end && status == SD_OK; at += SD_PIECE_SIZE) {
        size_t size = sd_min(piece.end - at, SD_PIECE_SIZE);
        status = sd_elements_next(&elements, c->output + at, size, err);
        if (status == SD_OK)
            status = sd_work_advance(c->work, size, err);
    }
    sd_elements_close(&elements);
    return status;
}

static sd_status make_copy(array *self, size_t alignment, sd_work *work, sd_error *err)
{
    sd_tensor *tensor = self->tensor;
    sd_status status = sd_check_expansion(tensor, err);
    if (status != SD_OK)
        return status;
    uint64_t size = work->total = self->shown.size = sd_tensor_size(tensor);
    alignment = sd_max(alignment, COPY_ALIGNMENT);
    copier c = {tensor, .work = work};
    self->copy = malloc(size + alignment);
    if (!self->copy || !sd_pieces_add(&c.pieces, size, sd_elements_divisible(tensor)))
        return sd_fail_memory(err);
    self->shown.is_copy = true;
    self->shown.data = c.output = (uint8_t *)self->copy + (-(uintptr_t)self->copy % alignment);
    sd_os_prefer_huge_pages(c.output, size);
    work->task_memory = sd_elements_memory(tensor);
    status = sd_work_run(work, c.pieces.tasks, copy_piece, &c, 0, err);
    free(c.pieces.items.items);
    sd_row_major_strides(tensor->shape, tensor->rank, tensor->strides);
    return status;
}

static sd_status fill(array *self, sd_array_options options, sd_error *err)
{
    const sd_tensor *tensor = self->tensor;
    sd_bytes *bytes = tensor->storage->bytes;
    sd_work work = sd_work_start(options.work);
    self->shown = (sd_array){.dtype = tensor->dtype,
                             .rank = tensor->rank,
                             .shape = tensor->shape,
                             .strides = tensor->strides};
    options.alignment = sd_max(options.alignment, sd_dtype_size(tensor->dtype));
    sd_status status = options.check ? sd_bytes_verify(bytes, &work, err) : SD_OK;
    if (status == SD_OK && !(self->shown.data = find_in_place(self, &options)))
        status = make_copy(self, options.alignment, &work, err);
    return sd_unless_bytes_changed(bytes, status, err);
}

sd_status sd_array_new(sd_array **out, const sd_tensor *tensor, const sd_array_options *options,
                       sd_error *err)
{
    *out = NULL;
    sd_array_options own;
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    if (own.alignment > MOST_ALIGNMENT || (own.alignment & (own.alignment - 1)) != 0)
        return sd_fail(err, SD_ERR_ARGUMENT, "an alignment is a power of 2 up to 4,096");
    if (!tensor || !tensor->storage)
        return tensor ? sd_fail_meta(err) : sd_fail_no_tensor(err);
    array *self = calloc(1, sizeof *self);
    if (!self)
        return sd_fail_memory(err);
    sd_status status = SD_OK;
    if (own.dtype && own.dtype != tensor->dtype)
        status = sd_tensor_cast(&self->tensor, tensor, own.dtype, err);
    else if (!(self->tensor = sd_tensor_detach(tensor)))
        status = sd_fail_memory(err);
    if (status == SD_OK)
        status = fill(self, own, err);
    if (status == SD_OK)
        *out = &self->shown;
    else
        sd_array_free(&self->shown);
    return status;
}

void sd_array_free(sd_array *shown)
{
    array *self = (array *)shown;
    if (!self)
        return;
    if (self->mapping.start)
        sd_os_unmap(self->mapping.start, self->mapping.size);
    sd_tensor_free(self->tensor);
    free(self->copy);
    free(self);
}
