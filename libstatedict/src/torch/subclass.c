#include "torch/subclass.h"

#include "torch/distributed.h"
#include "torch/tensor_calls.h"

#include <stdio.h>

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
    stated.is_slice = sd_holds_slice(node, stated.count);
    *out = sd_arena_copy(arena, &stated, sizeof stated);
    return *out && stated.class_name && stated.device && stated.shape;
}
