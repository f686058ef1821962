#include "torch/composite.h"

#include "numeric/half.h"
#include "pickle/stored.h"
#include "tensor/lazy/sparse.h"
#include "torch/python_values.h"

typedef struct reading {
    sd_checkpoint *checkpoint;
    const sd_node *args;
    sd_tensor *tensor;
    sd_composite composite;
    bool out_of_memory;
} reading;

/* Each function below is false if this version cannot read the call, or memory ran out. */

static bool add_part(reading *r, const sd_node *node)
{
    const sd_tensor *part = sd_node_tensor(node);
    if (!part || part->fault || part->quantizer || part->composite ||
        (part->storage && !part->storage->bytes))
        return false;
    r->composite.parts[r->composite.part_count++] = part;
    return true;
}

static bool set_shape(reading *r, const sd_node *shape)
{
    sd_tensor *tensor = r->tensor;
    if (!sd_is_sequence(shape) || shape->count > SD_MAX_RANK)
        return false;
    tensor->rank = (uint8_t)shape->count;
    tensor->shape = sd_arena_alloc(&r->checkpoint->graph.arena, sizeof(int64_t) * 2 * tensor->rank);
    r->out_of_memory |= !tensor->shape;
    if (!tensor->shape)
        return false;
    tensor->strides = tensor->shape + tensor->rank;
    for (size_t d = 0; d < tensor->rank; d++) {
        if (!sd_is(shape->items[d], SD_NODE_INT))
            return false;
        tensor->shape[d] = shape->items[d]->integer;
    }
    return sd_row_major_strides(tensor->shape, tensor->rank, tensor->strides) &&
           !sd_tensor_check(tensor, 0);
}

/* Takes over the reference to bytes, which may be NULL after a failed allocation. */
static bool set_storage(reading *r, sd_bytes *bytes, sd_text device)
{
    sd_tensor *tensor = r->tensor;
    const sd_dtype_info *info = sd_dtype_describe(tensor->dtype);
    bool typed = bytes && info->class_stem && bytes->size % info->size == 0;
    tensor->storage = bytes ? sd_checkpoint_add_storage(r->checkpoint, bytes->size, device,
                                                        typed ? tensor->dtype : SD_DTYPE_NONE)
                            : NULL;
    if (!tensor->storage) {
        sd_bytes_release(bytes);
        r->out_of_memory = true;
        return false;
    }
    tensor->storage->bytes = bytes;
    tensor->storage->swap_width = sd_dtype_swap_width(tensor->dtype);
    tensor->storage->derived = true;
    return true;
}

static sd_layout sparse_layout(const sd_node *node)
{
    static const char start[] = "torch.";
    const sd_node *name = sd_argument(node, 0);
    if (sd_call_of(node).kind != SD_CALL_LAYOUT || !sd_is_string(name) ||
        !sd_text_starts(name->text, sd_text_of(start)))
        return SD_STRIDED;
    for (sd_layout layout = SD_SPARSE_COO; layout <= SD_SPARSE_BSC; layout++) {
        if (sd_text_is(sd_text_from(name->text, sizeof start - 1), sd_layout_name(layout)))
            return layout;
    }
    return SD_STRIDED;
}

/* (layout, (compressed indices unless COO, indices, values, shape, ...)) */
static bool read_sparse(reading *r)
{
    sd_layout layout = r->composite.layout = sparse_layout(sd_item(r->args, 0));
    const sd_node *data = sd_item(r->args, 1);
    const sd_tensor **parts = r->composite.parts;
    size_t count = layout == SD_SPARSE_COO ? 2 : 3;
    size_t with_data = 0;
    for (size_t i = 0; i < count; i++) {
        if (layout == SD_STRIDED || !add_part(r, sd_item(data, i)))
            return false;
        with_data += sd_tensor_has_data(parts[i]);
    }
    sd_sparse sparse = {.dense = r->tensor,
                        .values = parts[count - 1],
                        .indices = parts[count - 2],
                        .compressed = count == 3 ? parts[0] : NULL,
                        .by_column = layout == SD_SPARSE_CSC || layout == SD_SPARSE_BSC,
                        .blocked = layout == SD_SPARSE_BSR || layout == SD_SPARSE_BSC};
    const sd_node *shape = sd_item(data, count);
    r->tensor->dtype = sparse.values->dtype;
    if (!sd_sparse_supports(r->tensor->dtype) ||
        !set_shape(r, sd_is_object_of(shape, "torch", "Size") ? sd_argument(shape, 0) : shape))
        return false;
    if (!sd_sparse_fits(&sparse) || (with_data > 0 && with_data < count)) {
        r->tensor->fault = "its sparse parts do not fit each other";
        return true;
    }
    return with_data == 0 || set_storage(r, sd_densify(&sparse), sparse.values->storage->device);
}

/* (buffer, shapes, strides, offsets), the last three with a row for each member */
static bool read_nested(reading *r)
{
    const sd_tensor **parts = r->composite.parts;
    for (size_t i = 0; i < 4; i++) {
        if (!add_part(r, sd_item(r->args, i)) || (i > 0 && parts[i]->dtype != SD_INT64))
            return false;
    }
    r->composite.layout = SD_NESTED;
    *r->tensor = *parts[0];
    return true;
}

/* ({"values", "offsets", "lengths", "_ragged_idx", ...},) */
static bool read_jagged(reading *r)
{
    const sd_node *named = sd_item(r->args, 0);
    const sd_node *lengths = sd_entry_value(named, "lengths");
    const sd_node *ragged = sd_entry_value(named, "_ragged_idx");
    if (!add_part(r, sd_entry_value(named, "values")) ||
        !add_part(r, sd_entry_value(named, "offsets")) || !sd_is(ragged, SD_NODE_INT) ||
        (lengths && lengths->kind != SD_NODE_NONE && !add_part(r, lengths)))
        return false;
    r->composite.layout = SD_JAGGED;
    r->composite.ragged_dimension = ragged->integer;
    *r->tensor = *r->composite.parts[0];
    return true;
}

/* (tensor on the CPU, dtype, device, requires_grad) */
static bool read_moved_tensor(reading *r)
{
    const sd_node *device = sd_item(r->args, 2);
    if (!add_part(r, sd_item(r->args, 0)) || !sd_is_string(device))
        return false;
    const sd_tensor *data = r->composite.parts[0];
    if (!data->storage || data->dtype != sd_dtype_of_node(sd_item(r->args, 1)))
        return false;
    *r->tensor = *data;
    r->tensor->requires_grad = sd_is_true(sd_item(r->args, 3));
    return set_storage(r, sd_bytes_retain(data->storage->bytes), device->text);
}

/* numpy has no bfloat16, so PyTorch widens that to float32. NULL if memory ran out. */
static sd_bytes *copy_array(const reading *r, sd_text data, bool widened)
{
    sd_source *source;
    if (sd_source_copy(&source, r->checkpoint->name, data.data, data.size, NULL) != SD_OK)
        return NULL;
    if (widened)
        sd_portable_floats.to_bfloat16(data.data, source->context, r->tensor->count);
    sd_bytes *bytes = sd_bytes_range(source, 0, widened ? data.size / 2 : data.size);
    sd_source_release(source);
    return bytes;
}

/* The tensor's dtype is set already. */
static bool read_array(reading *r, const sd_node *array, sd_text device)
{
    sd_tensor *tensor = r->tensor;
    sd_node *const *view = sd_view(array)->items;
    sd_text data = sd_content(view[3]);
    sd_dtype stored = sd_dtype_of_numpy(view[0]);
    bool widened = stored == SD_FLOAT32 && tensor->dtype == SD_BFLOAT16;
    if (!data.data || !stored || (stored != tensor->dtype && !widened) || !set_shape(r, view[1]) ||
        tensor->count * sd_dtype_size(stored) != data.size)
        return false;
    bool fortran_order = sd_is_true(view[2]) && tensor->count > 0;
    for (size_t d = 0; fortran_order && d < tensor->rank; d++)
        tensor->strides[d] = d > 0 ? tensor->strides[d - 1] * tensor->shape[d - 1] : 1;
    return set_storage(r, copy_array(r, data, widened), device);
}

/* (numpy array, dtype, device, requires_grad) */
static bool read_moved_array(reading *r)
{
    sd_node *array = sd_item(r->args, 0);
    const sd_node *device = sd_item(r->args, 2);
    if (!sd_is(array, SD_NODE_OBJECT) || !sd_is_string(device))
        return false;
    r->out_of_memory |= !array->object->view && !sd_view_python_value(&r->checkpoint->graph, array);
    r->tensor->dtype = sd_dtype_of_node(sd_item(r->args, 1));
    r->tensor->requires_grad = sd_is_true(sd_item(r->args, 3));
    if (r->out_of_memory || array->role != SD_ROLE_ARRAY)
        return false;
    sd_status status = sd_load_stored(sd_view(array)->items[3], NULL);
    r->out_of_memory = status == SD_ERR_MEMORY;
    if (status == SD_OK || r->out_of_memory)
        return status == SD_OK && read_array(r, array, device->text);
    r->tensor->fault = "the bytes of its array cannot be read";
    return true;
}

static bool finish(reading *r, bool understood)
{
    if (!understood)
        return !r->out_of_memory;
    r->tensor->plain = false;
    r->tensor->composite =
        sd_arena_copy(&r->checkpoint->graph.arena, &r->composite, sizeof r->composite);
    return r->tensor->composite != NULL;
}

bool sd_read_composite(sd_tensor *tensor, sd_checkpoint *checkpoint, const sd_node *node,
                       sd_call call)
{
    static bool (*const readers[])(reading * r) = {[SD_CALL_SPARSE] = read_sparse,
                                                   [SD_CALL_NESTED] = read_nested,
                                                   [SD_CALL_JAGGED] = read_jagged,
                                                   [SD_CALL_MOVED_TENSOR] = read_moved_tensor,
                                                   [SD_CALL_MOVED_ARRAY] = read_moved_array};
    if (call.kind >= SD_COUNT_OF(readers) || !readers[call.kind])
        return true;
    reading r = {checkpoint, call.args, tensor, .composite.call = node};
    return finish(&r, readers[call.kind](&r));
}

bool sd_read_array(sd_tensor *tensor, sd_checkpoint *checkpoint, const sd_node *array)
{
    reading r = {checkpoint, NULL, tensor, .composite.call = array};
    tensor->dtype = sd_dtype_of_numpy(sd_view(array)->items[0]);
    return finish(&r, read_array(&r, array, sd_text_of("cpu")));
}

void sd_composite_follow_device(const sd_tensor *tensor)
{
    const sd_composite *composite = tensor->composite;
    if (!composite || !tensor->storage || sd_is_nested(tensor))
        return;
    sd_call call = sd_call_of(composite->call);
    if (sd_is_sparse(tensor))
        tensor->storage->device = composite->parts[composite->part_count - 1]->storage->device;
    else if (call.device_argument)
        tensor->storage->device = sd_item(call.args, call.device_argument)->text;
}
