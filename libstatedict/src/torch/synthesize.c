#include "torch/synthesize.h"

#include "torch/calls.h"

sd_storage *sd_adopt_storage(sd_checkpoint *checkpoint, const sd_storage *storage,
                             sd_dtype class_dtype)
{
    sd_storage **all = checkpoint->storages.items;
    if (!storage->derived && storage->index < checkpoint->storages.count &&
        all[storage->index] == storage)
        return all[storage->index];
    size_t known =
        sd_map_get(&checkpoint->adopted, (sd_text){(const char *)&storage->bytes, sizeof(void *)});
    if (known != SD_ABSENT && sd_text_equal(all[known]->device, storage->device))
        return all[known];

    sd_text device = {sd_arena_text(&checkpoint->graph.arena, storage->device),
                      storage->device.size};
    sd_storage *own = sd_checkpoint_add_storage(checkpoint, storage->size, device, class_dtype);
    if (!own)
        return NULL;
    own->bytes = sd_bytes_retain(storage->bytes);
    own->swap_width = (uint8_t)sd_max(own->swap_width, storage->swap_width);
    size_t *index =
        sd_map_put(&checkpoint->adopted, (sd_text){(const char *)&own->bytes, sizeof(void *)}, 0);
    if (index)
        *index = own->index;
    return index ? own : NULL;
}

sd_node *sd_make_storage_use(sd_checkpoint *checkpoint, sd_storage *storage)
{
    sd_graph *graph = &checkpoint->graph;
    /* The format spells the id when it writes. */
    sd_node *node = storage ? sd_make(graph, SD_NODE_PERSISTENT) : NULL;
    if (!node)
        return NULL;
    sd_storage_use use = {
        .storage = storage, .class_dtype = storage->class_dtype, .size = storage->size};
    node->storage_use = sd_arena_copy(&graph->arena, &use, sizeof use);
    return node->storage_use ? node : NULL;
}

static sd_node *make_empty_ordered_dict(sd_checkpoint *checkpoint)
{
    sd_graph *graph = &checkpoint->graph;
    sd_node **class = &checkpoint->globals.ordered_dict;
    *class = *class ? *class : sd_make_global(graph, "collections", "OrderedDict");
    return sd_make_object(graph, SD_BY_CALL, *class, sd_make_items(graph, SD_NODE_TUPLE, NULL, 0));
}

sd_node *sd_make_ordered_dict(sd_checkpoint *checkpoint)
{
    sd_node *dict = make_empty_ordered_dict(checkpoint);
    if (!dict || !sd_ensure(&checkpoint->graph, &dict->object->entries, SD_NODE_DICT))
        return NULL;
    dict->role = SD_ROLE_PLAIN;
    dict->object->view = dict->object->entries;
    return dict;
}

sd_node *sd_make_state_dict(sd_checkpoint *checkpoint, const sd_node *entries, sd_node *metadata)
{
    sd_graph *graph = &checkpoint->graph;
    sd_node *dict = sd_make_ordered_dict(checkpoint);
    if (!dict || !sd_append(graph, sd_entries(dict), entries->items, entries->count))
        return NULL;
    if (!metadata)
        return dict;
    sd_node *attribute[] = {sd_make_string(graph, "_metadata"), metadata};
    dict->object->state = sd_make_items(graph, SD_NODE_DICT, attribute, 2);
    return dict->object->state ? dict : NULL;
}

static sd_node *make_sign_flags(sd_graph *graph, const sd_tensor *tensor)
{
    sd_node *flags = sd_make(graph, SD_NODE_DICT);
    sd_node *yes = sd_make_bool(graph, true);
    bool ok =
        (!tensor->conj || sd_append_entry(graph, flags, sd_make_string(graph, "conj"), yes)) &&
        (!tensor->neg || sd_append_entry(graph, flags, sd_make_string(graph, "neg"), yes));
    return ok ? flags : NULL;
}

static sd_node *make_meta_call(sd_graph *graph, const sd_tensor *tensor)
{
    return sd_make_object(
        graph, SD_BY_CALL, sd_make_callee(graph, SD_CALL_META),
        SD_MAKE_TUPLE(graph, sd_make_global(graph, "torch", sd_dtype_name(tensor->dtype)),
                      sd_make_int_tuple(graph, tensor->shape, tensor->rank),
                      sd_make_int_tuple(graph, tensor->strides, tensor->rank),
                      sd_make_bool(graph, tensor->requires_grad)));
}

/* A storage has one class, and version 2 takes its dtype from that. Version 3 names the dtype, so
 * it serves the newer dtypes and a second dtype on one storage, but older PyTorch lacks it. */
static sd_node *make_strided_call(sd_checkpoint *checkpoint, const sd_tensor *tensor)
{
    sd_graph *graph = &checkpoint->graph;
    sd_node *args[8] = {sd_make_storage_use(checkpoint, tensor->storage),
                        sd_make_int(graph, tensor->offset),
                        sd_make_int_tuple(graph, tensor->shape, tensor->rank),
                        sd_make_int_tuple(graph, tensor->strides, tensor->rank),
                        sd_make_bool(graph, tensor->requires_grad),
                        make_empty_ordered_dict(checkpoint)};
    size_t count = 6;
    bool names_dtype = tensor->storage->class_dtype != tensor->dtype;
    sd_node **callee =
        names_dtype ? &checkpoint->globals.rebuild_v3 : &checkpoint->globals.rebuild_v2;
    if (!*callee)
        *callee = sd_make_callee(graph, names_dtype ? SD_CALL_TENSOR_V3 : SD_CALL_TENSOR_V2);
    if (names_dtype)
        args[count++] = sd_make_global(graph, "torch", sd_dtype_name(tensor->dtype));
    if (tensor->conj || tensor->neg)
        args[count++] = make_sign_flags(graph, tensor);
    return sd_make_object(graph, SD_BY_CALL, *callee,
                          sd_make_items(graph, SD_NODE_TUPLE, args, count));
}

bool sd_restore_call(sd_checkpoint *checkpoint, sd_node *node)
{
    if (!sd_is_compact(node))
        return true;
    size_t pending = checkpoint->graph.pending.count;
    const sd_node *call = make_strided_call(checkpoint, node->tensor);
    checkpoint->graph.pending.count = pending;
    if (call)
        node->object = call->object;
    return call != NULL;
}

static sd_node *make_call(sd_checkpoint *checkpoint, const sd_tensor *tensor)
{
    if (!tensor->storage)
        return make_meta_call(&checkpoint->graph, tensor);
    if (checkpoint->salvage || tensor->storage->class_dtype != tensor->dtype || tensor->conj ||
        tensor->neg)
        return make_strided_call(checkpoint, tensor);
    sd_node *node = sd_make(&checkpoint->graph, SD_NODE_OBJECT);
    if (node)
        node->object = (sd_object *)&sd_no_parts;
    return node;
}

sd_node *sd_make_tensor(sd_checkpoint *checkpoint, const sd_tensor *tensor)
{
    sd_graph *graph = &checkpoint->graph;
    sd_tensor *own = sd_arena_copy(&graph->arena, tensor, sizeof *tensor);
    if (!own)
        return NULL;
    own->plain = true;
    own->composite = NULL;
    own->shape = sd_arena_copy(&graph->arena, tensor->shape, tensor->rank * sizeof(int64_t));
    own->strides = sd_arena_copy(&graph->arena, tensor->strides, tensor->rank * sizeof(int64_t));
    if (tensor->storage) {
        const sd_dtype_info *info = sd_dtype_describe(tensor->dtype);
        bool typed = info->class_stem && tensor->storage->size % info->size == 0;
        own->storage =
            sd_adopt_storage(checkpoint, tensor->storage, typed ? tensor->dtype : SD_DTYPE_NONE);
    }
    if (!own->shape || !own->strides || !own->storage != !tensor->storage)
        return NULL;
    size_t pending = graph->pending.count;
    own->node = make_call(checkpoint, own);
    graph->pending.count = pending;
    if (own->node)
        own->node->tensor = own;
    return own->node;
}

sd_node *sd_make_tensor_on(sd_checkpoint *checkpoint, const sd_tensor *like, sd_bytes *bytes)
{
    int64_t strides[SD_MAX_RANK];
    sd_storage storage = {bytes, bytes->size, sd_text_of("cpu"),
                          .swap_width = sd_dtype_swap_width(like->dtype)};
    sd_tensor tensor = {like->dtype,        like->rank,           .shape = like->shape,
                        .strides = strides, .count = like->count, .storage = &storage};
    sd_row_major_strides(like->shape, like->rank, strides);
    return sd_make_tensor(checkpoint, &tensor);
}
