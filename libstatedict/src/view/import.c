#include "view/import.h"

#include "pickle/stored.h"
#include "torch/recognize.h"
#include "view/view.h"

/* Each copy starts with its original's children in its slots. They are replaced one by one. */
typedef struct importer {
    sd_checkpoint *checkpoint;
    sd_arena keys;
    sd_map index; /* by the original's address */
    sd_nodes copies;
    sd_nodes unfinished;
    sd_replacer *replace;
    void *context;
} importer;

sd_node *sd_import_storage_use(sd_checkpoint *checkpoint, const sd_storage_use *use)
{
    sd_storage *storage = sd_adopt_storage(checkpoint, use->storage, use->class_dtype);
    /* torch.load gives every use of a key the class of the first, so another class needs a
     * storage of its own. Only bytes may go by two names. */
    bool both_bytes = storage && (!storage->class_dtype || storage->class_dtype == SD_UINT8) &&
                      (!use->class_dtype || use->class_dtype == SD_UINT8);
    if (storage && storage->class_dtype != use->class_dtype && !both_bytes) {
        storage =
            sd_checkpoint_add_storage(checkpoint, storage->size, storage->device, use->class_dtype);
        if (storage)
            storage->bytes = sd_bytes_retain(use->storage->bytes);
    }
    sd_node *node = sd_make_storage_use(checkpoint, storage);
    if (node) {
        node->storage_use->class_dtype = use->class_dtype;
        node->storage_use->offset = use->offset;
        node->storage_use->size = use->size;
    }
    return node;
}

static sd_node *copy_leaf(sd_graph *graph, const sd_node *node)
{
    sd_node *copy;
    if (sd_has_text(node))
        copy = sd_make_text(graph, node->kind, node->text);
    else if (node->kind == SD_NODE_STORED)
        copy = sd_make_stored(graph, node->stored->place);
    else if (node->kind == SD_NODE_GLOBAL)
        copy = sd_make_global_text(graph, *node->module, *node->name);
    else if ((copy = sd_make(graph, node->kind)))
        memcpy(&copy->integer, &node->integer, sizeof node->integer);
    if (copy)
        copy->old_names = node->old_names;
    return copy;
}

static sd_node *copy_parent(importer *im, const sd_node *node)
{
    sd_graph *graph = &im->checkpoint->graph;
    sd_node *copy;
    if (node->kind == SD_NODE_OBJECT) {
        copy = sd_make_object(graph, (sd_making)node->making, node->object->callee,
                              node->object->args);
        if (copy)
            memcpy(copy->object->slots, node->object->slots, sizeof node->object->slots);
    } else if (node->kind == SD_NODE_PERSISTENT) {
        copy = sd_make_persistent(graph, node->persistent_id);
    } else {
        copy = sd_make_copy(graph, node);
    }
    return copy && SD_PUSH(&im->unfinished, copy) ? copy : NULL;
}

static sd_node *copy_of(importer *im, const sd_node *node)
{
    sd_checkpoint *checkpoint = im->checkpoint;
    if (node->kind <= SD_NODE_FLOAT)
        return copy_leaf(&checkpoint->graph, node);
    sd_text key = {sd_arena_copy(&im->keys, &node, sizeof(void *)), sizeof(void *)};
    const size_t *index = key.data ? sd_map_put(&im->index, key, im->copies.count) : NULL;
    if (!index || *index < im->copies.count)
        return index ? im->copies.items[*index] : NULL;

    const sd_tensor *tensor = sd_node_tensor(node);
    sd_node *copy = im->replace ? im->replace(im->context, node) : NULL;
    if (copy)
        return SD_PUSH(&im->copies, copy) ? copy : NULL;
    if (tensor && (tensor->plain || sd_is_compact(node)))
        copy = sd_make_tensor(checkpoint, tensor);
    else if (node->kind == SD_NODE_PERSISTENT && node->storage_use)
        copy = sd_import_storage_use(checkpoint, node->storage_use);
    else if (sd_has_items(node) || node->kind >= SD_NODE_OBJECT)
        copy = copy_parent(im, node);
    else
        copy = copy_leaf(&checkpoint->graph, node);
    return copy && SD_PUSH(&im->copies, copy) ? copy : NULL;
}

static bool copy_children(importer *im)
{
    while (im->unfinished.count > 0) {
        size_t count;
        sd_node **slots = sd_node_slots(im->unfinished.items[--im->unfinished.count], &count);
        for (size_t i = 0; i < count; i++) {
            if (!slots[i])
                continue;
            slots[i] = copy_of(im, slots[i]);
            if (!slots[i])
                return false;
        }
    }
    return true;
}

/* Recognition expects parts before the whole, as a pickle makes them; copying went the other way.
 */
static void reverse(sd_node **nodes, size_t count)
{
    for (size_t i = 0; i < count / 2; i++) {
        sd_node *first = nodes[i];
        nodes[i] = nodes[count - 1 - i];
        nodes[count - 1 - i] = first;
    }
}

sd_status sd_import(sd_node **out, sd_checkpoint *checkpoint, const sd_node *value, sd_error *err)
{
    return sd_import_replacing(out, checkpoint, value, NULL, NULL, err);
}

sd_status sd_import_replacing(sd_node **out, sd_checkpoint *checkpoint, const sd_node *value,
                              sd_replacer *replace, void *context, sd_error *err)
{
    sd_graph *graph = &checkpoint->graph;
    importer im = {.checkpoint = checkpoint, .replace = replace, .context = context};
    uint32_t first_id = graph->node_count;
    size_t first_pending = graph->pending.count;
    *out = copy_of(&im, value);
    bool copied = *out && copy_children(&im);
    sd_arena_free(&im.keys);
    sd_map_free(&im.index);
    free(im.copies.items);
    free(im.unfinished.items);
    if (!copied) {
        graph->pending.count = first_pending;
        return sd_fail_memory(err);
    }
    if (graph->pending.count > first_pending)
        reverse(graph->pending.items + first_pending, graph->pending.count - first_pending);
    sd_status status = sd_recognize(checkpoint, NULL, err);
    return status == SD_OK ? sd_make_views(checkpoint, *out, first_id, err) : status;
}

sd_status sd_import_tensor(sd_node **out, sd_checkpoint *checkpoint, const sd_tensor *tensor,
                           sd_error *err)
{
    if (!tensor)
        return sd_fail_no_tensor(err);
    if (!tensor->plain)
        return sd_import(out, checkpoint, tensor->node, err);
    *out = sd_make_tensor(checkpoint, tensor);
    return *out ? SD_OK : sd_fail_memory(err);
}
