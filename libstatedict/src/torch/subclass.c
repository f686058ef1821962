#include "torch/subclass.h"

#include "torch/tensor_calls.h"

#include <stdio.h>

static bool is_distributed(const sd_node *class)
{
    return sd_is(class, SD_NODE_GLOBAL) &&
           sd_text_starts(*class->module, sd_text_of("torch.distributed."));
}

static bool is_named(const sd_node *node, const char *name)
{
    const sd_node *class = sd_class_of(node);
    return is_distributed(class) && sd_text_is(*class->name, name);
}

bool sd_is_per_process(const sd_node *class, const sd_node *name)
{
    static const char *const names[] = {"_hash", "_thread_id", "_coordinate_on_dim",
                                        "_dim_group_infos", "_dim_group_names"};
    if (!is_distributed(class))
        return false;
    for (size_t i = 0; i < SD_COUNT_OF(names); i++) {
        if (sd_is_text(name, names[i]))
            return true;
    }
    return sd_is_text(name, "_rank") && sd_text_is(*class->name, "DeviceMesh");
}

static const sd_node *spec_field(const sd_node *dtensor, const char *name)
{
    return sd_any_attribute(sd_any_attribute(dtensor, "_spec"), name);
}

bool sd_make_slice_position(sd_node **out, sd_graph *graph, const sd_node *node)
{
    const sd_node *placements = is_named(node, "DTensor") ? spec_field(node, "placements") : NULL;
    const sd_node *coordinates = sd_any_attribute(spec_field(node, "mesh"), "_coordinate_on_dim");
    *out = NULL;
    if (!placements)
        return true;
    sd_node *items[SD_MAX_RANK];
    size_t count = 0;
    for (size_t d = 0; d < SD_MAX_RANK && sd_item(coordinates, d); d++) {
        if (!is_named(sd_item(placements, d), "Replicate"))
            items[count++] = sd_item(coordinates, d);
    }
    *out = sd_make_items(graph, SD_NODE_TUPLE, items, count);
    return *out != NULL;
}

static bool is_slice(const sd_node *node, uint64_t count)
{
    if (is_named(node, "ShardedTensor"))
        return true;
    if (!is_named(node, "DTensor"))
        return false;
    const sd_tensor *local = sd_node_tensor(sd_any_attribute(node, "_local_tensor"));
    const sd_node *placements = spec_field(node, "placements");
    bool replicated = sd_is_sequence(placements);
    for (size_t d = 0; d < SD_MAX_RANK && sd_item(placements, d); d++)
        replicated &= is_named(sd_item(placements, d), "Replicate");
    return !replicated || (local && local->count != count);
}

/* (class, dtype, shape, strides, offset, layout, device, requires_grad) */
bool sd_read_subclass(const sd_subclass **out, sd_arena *arena, const sd_node *node)
{
    node = sd_parameter_data(node) ? sd_parameter_data(node) : node;
    sd_call call = sd_call_of(node);
    const sd_node *class = sd_item(call.args, 0);
    const sd_node *shape = sd_item(call.args, 2);
    shape = sd_is_object_of(shape, "torch", "Size") ? sd_argument(shape, 0) : shape;
    *out = NULL;
    if (call.kind != SD_CALL_WRAPPER_SUBCLASS || !sd_is_sequence(shape) ||
        shape->count > SD_MAX_RANK)
        return true;
    int64_t sizes[SD_MAX_RANK + 1] = {0};
    sd_subclass stated = {
        .dtype = sd_dtype_of_node(sd_item(call.args, 1)), .rank = shape->count, .count = 1};
    for (size_t d = 0; d < stated.rank; d++) {
        sizes[d] = sd_is(shape->items[d], SD_NODE_INT) ? shape->items[d]->integer : -1;
        if (sizes[d] < 0 || __builtin_mul_overflow(stated.count, sizes[d], &stated.count))
            return true;
    }
    if (!stated.dtype)
        return true;
    char name[256] = "object";
    if (sd_is(class, SD_NODE_GLOBAL))
        snprintf(name, sizeof name, "%.160s.%.80s", class->module->data, class->name->data);
    char room[SD_TAG_SIZE];
    sd_text device = sd_call_device(call, room);
    stated.class_name = sd_arena_escaped(arena, sd_text_of(name));
    stated.device = sd_arena_text(arena, device.data ? device : sd_text_of("cpu"));
    stated.shape = sd_arena_copy(arena, sizes, (stated.rank + 1) * sizeof *sizes);
    stated.is_slice = is_slice(node, stated.count);
    *out = sd_arena_copy(arena, &stated, sizeof stated);
    return *out && stated.class_name && stated.device && stated.shape;
}
