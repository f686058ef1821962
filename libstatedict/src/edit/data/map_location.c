#include "edit/changes.h"
#include "edit/data/device_map.h"
#include "torch/composite.h"
#include "view/path.h"
#include "view/reach.h"
#include "view/view.h"

typedef struct move {
    sd_text from;
    sd_text to;
    uint64_t count;
} move;

typedef struct mapper {
    sd_checkpoint *checkpoint;
    sd_device_map map;
    SD_VECTOR(move) moves;
    sd_map move_from;
    sd_arena scratch;
} mapper;

/* Maps *tag, which must outlive the mapper. False if memory ran out. */
static bool move_tag(mapper *m, sd_text *tag)
{
    sd_text to = sd_device_map_apply(&m->map, *tag);
    if (sd_text_equal(to, *tag))
        return true;
    const size_t *index = sd_map_put(&m->move_from, *tag, m->moves.count);
    if (!index || (*index == m->moves.count && !SD_PUSH(&m->moves, (move){*tag, to, 0})))
        return false;
    m->moves.items[*index].count++;
    *tag = to;
    return true;
}

/* In the oldest files a tensor's class names its kind of device, and must match its storage. */
static bool follow_storage(sd_graph *graph, sd_node *node)
{
    sd_object *object = node->object;
    const sd_storage *storage = node->tensor ? node->tensor->storage : NULL;
    if (!storage || !sd_dtype_of_class_node(object->callee, "Tensor"))
        return true;
    const char *module =
        sd_text_starts(storage->device, sd_text_of("cuda")) ? "torch.cuda" : "torch";
    if (sd_text_is(*object->callee->module, module))
        return true;
    sd_node *class = sd_make_global_text(graph, sd_text_of(module), *object->callee->name);
    object->callee = class ? class : object->callee;
    return class != NULL;
}

/* Some rebuilders take their device as an argument, and torch.load maps that too. */
static bool move_device_argument(mapper *m, sd_node *node)
{
    sd_graph *graph = &m->checkpoint->graph;
    sd_call call = sd_call_of(node);
    sd_text from = sd_call_device(call, (char[SD_TAG_SIZE]){0});
    if (!from.data)
        return true;
    sd_text tag = {sd_arena_text(&m->scratch, from), from.size};
    if (!tag.data || !move_tag(m, &tag))
        return false;
    if (sd_text_equal(tag, from))
        return true;
    const sd_node *device = sd_item(call.args, call.device_argument);
    sd_node *moved = sd_make_text(graph, SD_NODE_STRING, tag);
    if (!sd_is_string(device))
        moved =
            sd_make_object(graph, SD_BY_CALL, device->object->callee, SD_MAKE_TUPLE(graph, moved));
    sd_node *args = sd_make_with_item(graph, call.args, call.device_argument, moved);
    if (call.in_subclass)
        args = sd_make_with_item(graph, node->object->args, 2, args);
    node->object->args = args ? args : node->object->args;
    return args != NULL;
}

static bool move_all(mapper *m, sd_node *start)
{
    sd_nodes nodes = {0};
    sd_storages storages = {0};
    bool ok = sd_reach(&nodes, m->checkpoint, start, NULL) &&
              sd_storages_of(&storages, m->checkpoint, &nodes);
    for (size_t i = 0; i < storages.count && ok; i++)
        ok = move_tag(m, &storages.items[i]->device);
    for (size_t i = 0; i < nodes.count && ok; i++)
        ok = nodes.items[i]->kind != SD_NODE_OBJECT ||
             (follow_storage(&m->checkpoint->graph, nodes.items[i]) &&
              move_device_argument(m, nodes.items[i]));
    for (size_t i = 0; i < nodes.count; i++) {
        if (sd_node_tensor(nodes.items[i]))
            sd_composite_follow_device(sd_node_tensor(nodes.items[i]));
    }
    free(nodes.items);
    free(storages.items);
    return ok;
}

static bool log_moves(const mapper *m, sd_changes *changes)
{
    bool ok = true;
    for (size_t i = 0; i < m->moves.count && ok; i++) {
        const move *done = &m->moves.items[i];
        ok = sd_changes_add(changes, (sd_change){SD_CHANGE_MOVED, .count = done->count}, done->from,
                            done->to);
    }
    for (size_t i = 0; i < m->map.count && ok; i++) {
        const sd_device_pair *pair = &m->map.pairs[i];
        if (pair->from.data && !pair->used)
            ok = sd_changes_add(changes, (sd_change){.kind = SD_CHANGE_UNUSED_MAPPING}, pair->from,
                                pair->to);
    }
    return ok;
}

sd_status sd_checkpoint_map_location(sd_checkpoint *checkpoint, const char *spec,
                                     const sd_edit_options *options, sd_error *err)
{
    sd_edit_options own;
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    mapper m = {.checkpoint = checkpoint};
    sd_selected selected;
    uint32_t node_count = checkpoint->graph.node_count;
    sd_status status = sd_device_map_parse(&m.map, &checkpoint->graph.arena, spec, err);
    if (status == SD_OK)
        status = sd_select(&selected, checkpoint, own.selection, &m.scratch, err);
    if (status == SD_OK && !(move_all(&m, selected.node) && log_moves(&m, own.changes)))
        status = sd_fail_memory(err);
    checkpoint->graph.pending.count = 0;
    if (status == SD_OK && checkpoint->graph.node_count != node_count)
        status = sd_make_views(checkpoint, checkpoint->root, 0, err);
    free(m.moves.items);
    sd_map_free(&m.move_from);
    sd_arena_free(&m.scratch);
    return status;
}
