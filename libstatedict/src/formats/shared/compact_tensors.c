/* Reads a checkpoint's pickle, and keeps of each plain tensor only its sd_tensor. torch.save spells
 * one in about ten values:
 *
 *     _rebuild_tensor_v2(storage id, offset, shape, strides, requires_grad, OrderedDict())
 *
 * A call that says anything more, or shares a part that can change, stays as it is. */
#include "formats/shared/storage_ids.h"
#include "torch/recognize.h"
#include "torch/synthesize.h"

enum {
    PARTS_PENDING = 3, /* the id, the hooks and the call */
    RECENT_SHAPES = 251,
};

typedef struct compactor {
    sd_checkpoint *checkpoint;
    sd_storage_keys *keys;
    const char *name;
    size_t bound;                           /* of the pending nodes */
    const sd_tensor *recent[RECENT_SHAPES]; /* by a hash of their sizes */
} compactor;

static bool is_tuple(const sd_node *node, size_t count)
{
    return sd_is(node, SD_NODE_TUPLE) && node->count == count;
}

static bool is_without_hooks(const sd_node *hooks)
{
    if (!sd_is_object_of(hooks, "collections", "OrderedDict") || hooks->is_fetched ||
        hooks->making != SD_BY_CALL || hooks->object->args->count > 0)
        return false;
    for (size_t i = 2; i < SD_OBJECT_SLOTS; i++) {
        if (hooks->object->slots[i])
            return false;
    }
    return true;
}

static bool names_whole_storage(const sd_node *storage)
{
    const sd_node *id = sd_is(storage, SD_NODE_PERSISTENT) ? storage->persistent_id : NULL;
    return id && !storage->is_fetched &&
           (is_tuple(id, 5) || (is_tuple(id, 6) && sd_is(id->items[5], SD_NODE_NONE)));
}

static bool is_usual_call(const sd_graph *graph, const sd_node *call)
{
    const sd_node *args = call->object->args;
    if (args->count != 6 || args->is_fetched || graph->pending.count < PARTS_PENDING)
        return false;
    sd_node *const *newest = graph->pending.items + graph->pending.count - PARTS_PENDING;
    return newest[0] == args->items[0] && newest[1] == args->items[5] &&
           sd_callee_kind(call->object->callee) == SD_CALL_TENSOR_V2 &&
           names_whole_storage(args->items[0]) && sd_is(args->items[2], SD_NODE_TUPLE) &&
           sd_is(args->items[3], SD_NODE_TUPLE) && sd_is(args->items[4], SD_NODE_BOOL) &&
           is_without_hooks(args->items[5]);
}

static sd_status bind_pending(compactor *c, sd_error *err)
{
    sd_status status = sd_bind_storages(c->checkpoint, c->bound, c->keys, c->name, err);
    c->bound = c->checkpoint->graph.pending.count;
    return status;
}

/* A model has few different shapes. */
static void share_geometry(compactor *c, sd_tensor *tensor)
{
    size_t size = tensor->rank * sizeof(int64_t);
    const sd_tensor **like = &c->recent[(tensor->count + tensor->rank) % RECENT_SHAPES];
    if (!*like || !sd_tensor_same_shape(*like, tensor) ||
        memcmp((*like)->strides, tensor->strides, size) != 0) {
        *like = tensor;
        return;
    }
    /* Its strides follow its shape, in one allocation. */
    sd_arena_recycle(&c->checkpoint->graph.arena, tensor->shape, 2 * sd_max(size, sizeof(int64_t)));
    tensor->shape = (*like)->shape;
    tensor->strides = (*like)->strides;
}

static sd_status offer(void *context, sd_node *call, sd_error *err)
{
    compactor *c = context;
    sd_graph *graph = &c->checkpoint->graph;
    if (!is_usual_call(graph, call))
        return SD_OK;
    sd_status status = bind_pending(c, err);
    const sd_node *storage = sd_argument(call, 0);
    sd_storage_use *use = sd_is(storage, SD_NODE_PERSISTENT) ? storage->storage_use : NULL;
    if (status != SD_OK || !use || !use->class_dtype ||
        use->class_dtype != use->storage->class_dtype)
        return status;
    if (!sd_recognize_early(c->checkpoint, call))
        return sd_fail_memory(err);
    if (!call->tensor)
        return SD_OK;
    share_geometry(c, call->tensor);
    sd_arena_recycle(&graph->arena, use, sizeof *use);
    sd_drop_call(graph, call);
    c->bound = graph->pending.count -= PARTS_PENDING;
    return SD_OK;
}

static bool restore(void *context, sd_node *node)
{
    return sd_restore_call(((compactor *)context)->checkpoint, node);
}

sd_status sd_read_with_storages(sd_pickle *pickle, sd_checkpoint *checkpoint, sd_source *source,
                                uint64_t offset, sd_storage_keys *keys, sd_error *err)
{
    compactor c = {checkpoint, keys, source->name, .bound = checkpoint->graph.pending.count};
    /* A diagnosis judges the calls themselves. */
    sd_compactor hooks = {checkpoint->salvage ? NULL : offer, restore, &c};
    sd_status status = sd_pickle_read_compactly(pickle, &checkpoint->graph, source, offset,
                                                checkpoint->options.max_pickle_size, &hooks, err);
    return status == SD_OK ? bind_pending(&c, err) : status;
}
