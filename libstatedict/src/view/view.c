#include "view/view.h"

#include "checkpoint/budget.h"
#include "torch/distributed.h"
#include "torch/module.h"
#include "torch/module_contents.h"
#include "torch/python_values.h"
#include "torch/subclass.h"
#include "view/numpy_weights.h"

/* What an object holds, apart from its class. Any part may be NULL. */
typedef struct content {
    sd_node *entries;
    sd_node *items;
    sd_node *args;
    sd_node *kwargs;
    sd_node *attributes[2]; /* from __dict__ and from __slots__ */
    sd_node *other_state;
} content;

static sd_node *unless_empty(sd_node *node)
{
    return sd_is(node, SD_NODE_NONE) || (sd_has_items(node) && node->count == 0) ? NULL : node;
}

static content content_of(const sd_node *node)
{
    const sd_object *object = node->object;
    content c = {.entries = object->entries,
                 .items = unless_empty(object->items),
                 .args = unless_empty(object->args),
                 .kwargs = unless_empty(object->kwargs)};
    sd_node *state = object->state;
    if (sd_is_reconstructed(node)) {
        sd_node *value = sd_argument(node, 2);
        c.entries = sd_is(value, SD_NODE_DICT) ? value : c.entries;
        c.items = sd_is(value, SD_NODE_LIST) ? value : c.items;
        c.args = value == c.entries || value == c.items ? NULL : unless_empty(value);
    } else if (sd_is_subclass_call(node)) {
        c.args = sd_argument(node, 2);
        state = sd_argument(node, 3);
    } else if (sd_is_object_of(node, "collections", "defaultdict")) {
        c.args = NULL; /* its factory is a part of its type */
    }
    state = unless_empty(state);
    const sd_node *first = sd_item(state, 0);
    if (sd_is(state, SD_NODE_TUPLE) && state->count == 2 && sd_is(state->items[1], SD_NODE_DICT) &&
        (sd_is(first, SD_NODE_DICT) || sd_is(first, SD_NODE_NONE))) {
        c.attributes[0] = sd_entries(first);
        c.attributes[1] = state->items[1];
    } else if (sd_entries(state)) {
        c.attributes[0] = sd_entries(state);
    } else {
        c.other_state = state;
    }
    return c;
}

sd_node *sd_true_entries(const sd_node *node)
{
    bool may_have_attributes =
        sd_is(node, SD_NODE_OBJECT) && node->role == SD_ROLE_PLAIN && !sd_is_filled_counter(node);
    sd_node *entries = may_have_attributes ? content_of(node).entries : NULL;
    return entries && sd_is(sd_members(node), SD_NODE_DICT) ? entries : sd_members(node);
}

sd_node *sd_metadata_of(const sd_node *dict)
{
    sd_node *metadata = sd_attribute(dict, "_metadata");
    return sd_value_kind(dict) == SD_KIND_DICT && sd_entries(metadata) ? metadata : NULL;
}

typedef struct viewer {
    sd_checkpoint *checkpoint;
    sd_graph *graph;
    uint32_t first_id;
    SD_VECTOR(bool) seen;
    sd_nodes stack;
    sd_budget budget;
    bool has_arrays;
} viewer;

/* As in Python, a key that is set twice keeps its first place and its last value. */
static bool merge_repeated_keys(sd_node *dict)
{
    if (dict->count <= 2)
        return true;
    sd_map places[2] = {{0}};
    uint32_t kept = 0;
    bool ok = sd_map_reserve(&places[sd_is_string(dict->items[0])], dict->count / 2);
    for (size_t i = 0; i < dict->count; i += 2) {
        sd_node *key = dict->items[i];
        size_t place = kept;
        size_t later = i + 2 * (size_t)SD_MAP_LOOKAHEAD;
        if (later < dict->count && sd_is_string(dict->items[later]))
            sd_map_expect(&places[1], dict->items[later]->text);
        if (ok && sd_key_bytes(key).data) {
            const size_t *known = sd_map_put(&places[sd_is_string(key)], sd_key_bytes(key), kept);
            ok = known != NULL;
            place = ok ? *known : kept;
        }
        dict->items[place + 1] = dict->items[i + 1];
        if (place == kept) {
            dict->items[kept] = key;
            kept += 2;
        }
    }
    dict->count = kept;
    sd_map_free(&places[0]);
    sd_map_free(&places[1]);
    return ok;
}

static bool add_named(sd_graph *graph, sd_node *dict, const char *name, sd_node *value)
{
    return !value || sd_append_entry(graph, dict, sd_make_string(graph, name), value);
}

/* Classes such as EasyDict keep each entry as an attribute too; it is shown once. */
static sd_node *merge_content(sd_graph *graph, const content *c)
{
    sd_node *dict = c->entries ? sd_make_copy(graph, c->entries) : sd_make(graph, SD_NODE_DICT);
    bool ok = dict != NULL;
    for (size_t i = 0; c->items && i < c->items->count && ok; i++)
        ok = sd_append_entry(graph, dict, sd_make_int(graph, (int64_t)i), c->items->items[i]);
    sd_map keys = {0};
    for (size_t i = 0; c->entries && i < c->entries->count && ok; i += 2)
        ok = !sd_is_string(dict->items[i]) || sd_map_put(&keys, dict->items[i]->text, i);
    for (size_t part = 0; part < 2; part++) {
        const sd_node *attributes = c->attributes[part];
        for (size_t i = 0; attributes && i < attributes->count && ok; i += 2) {
            const sd_node *name = attributes->items[i];
            bool hidden =
                c->entries && sd_is_string(name) &&
                (sd_is_text(name, "_metadata") || sd_map_get(&keys, name->text) != SD_ABSENT);
            ok = hidden || sd_append(graph, dict, attributes->items + i, 2);
        }
    }
    sd_map_free(&keys);
    ok = ok && add_named(graph, dict, "__args__", c->args) &&
         add_named(graph, dict, "__kwargs__", c->kwargs) &&
         add_named(graph, dict, "__state__", c->other_state);
    return ok ? dict : NULL;
}

static bool drop_per_process(sd_graph *graph, sd_node **attributes, const sd_node *class)
{
    const sd_node *all = *attributes;
    for (size_t i = 0, kept = 0; all && i < all->count; i += 2) {
        if (!sd_is_per_process(class, all->items[i])) {
            kept += 2;
            if (*attributes != all && !sd_append(graph, *attributes, all->items + i, 2))
                return false;
        } else if (*attributes == all) {
            *attributes = sd_make_items(graph, SD_NODE_DICT, all->items, kept);
        }
    }
    return !all || *attributes;
}

/* Its arguments are all in what it states, and its members are its attributes. */
static bool view_subclass(sd_graph *graph, sd_node *node, content *c, const sd_subclass *stated)
{
    sd_node *position;
    if (sd_is_subclass_call(node))
        c->args = NULL;
    node->role = SD_ROLE_ATTRIBUTES;
    node->object->view = merge_content(graph, c);
    return node->object->view && sd_make_slice_position(&position, graph, node) &&
           add_named(graph, node->object->view, "__slice__", position) &&
           sd_set_extra(graph, node, (sd_extra){.subclass = stated});
}

static bool view_content(sd_graph *graph, sd_node *node)
{
    sd_object *object = node->object;
    if (sd_is_dict_class(node) && !sd_ensure(graph, &object->entries, SD_NODE_DICT))
        return false;
    content c = content_of(node);
    const sd_subclass *stated;
    if (!drop_per_process(graph, &c.attributes[0], sd_class_of(node)) ||
        !drop_per_process(graph, &c.attributes[1], sd_class_of(node)) ||
        !sd_read_subclass(&stated, &graph->arena, node))
        return false;
    if (stated)
        return view_subclass(graph, node, &c, stated);
    if (c.entries && c.attributes[0] && c.attributes[0]->count == 2 &&
        sd_is_text(c.attributes[0]->items[0], "_metadata"))
        c.attributes[0] = NULL;
    int parts = !!c.entries + !!c.items + !!c.args + !!c.kwargs + !!c.attributes[0] +
                !!c.attributes[1] + !!c.other_state;
    sd_node *only = c.entries ? c.entries : c.items ? c.items : c.attributes[0];
    node->role = c.entries || (c.items && parts == 1) ? SD_ROLE_PLAIN : SD_ROLE_ATTRIBUTES;
    if (parts == 1 && sd_is(c.args, SD_NODE_TUPLE)) {
        node->role = SD_ROLE_ARGUMENTS;
        only = c.args;
    }
    object->view = parts == 1 && only ? only : merge_content(graph, &c);
    return object->view != NULL;
}

static sd_status view_module(viewer *v, sd_node *node, sd_error *err)
{
    sd_module_contents contents;
    sd_status status = sd_read_module(&contents, v->checkpoint, node, &v->budget.paths, err);
    if (status != SD_OK)
        return status;
    node->role = SD_ROLE_MODULE;
    node->object->view = contents.state_dict;
    sd_extra extra = {NULL, contents.hidden, SD_HIDDEN_IN_MODULE, contents.buffers};
    return sd_set_extra(v->graph, node, extra) ? SD_OK : sd_fail_memory(err);
}

static sd_status view_object(viewer *v, sd_node *node, sd_error *err)
{
    /* Bytes and numpy values never change, and decoding them again would only use memory. */
    if (node->role == SD_ROLE_ARRAY || (node->object->view && !sd_has_items(node->object->view)))
        return SD_OK;
    node->object->view = NULL;
    if (sd_is_module(node))
        return view_module(v, node, err);
    bool ok = sd_view_python_value(v->graph, node) &&
              (node->object->view || view_content(v->graph, node));
    return ok ? SD_OK : sd_fail_memory(err);
}

static bool view_storage(sd_graph *graph, sd_storage_use *use)
{
    if (!use || use->whole)
        return true;
    sd_tensor whole = {.dtype = use->class_dtype ? use->class_dtype : SD_UINT8, .rank = 1};
    size_t width = sd_dtype_size(whole.dtype);
    whole.count = use->size / width;
    whole.offset = (int64_t)(use->offset / width);
    whole.storage = use->storage;
    whole.shape =
        sd_arena_copy(&graph->arena, (int64_t[]){(int64_t)whole.count, 1}, 2 * sizeof(int64_t));
    if (!whole.shape)
        return false;
    whole.strides = whole.shape + 1;
    use->whole = sd_arena_copy(&graph->arena, &whole, sizeof whole);
    return use->whole != NULL;
}

static bool visit_later(viewer *v, sd_node *node)
{
    bool has_parts = sd_has_items(node) || node->kind >= SD_NODE_OBJECT;
    if (!has_parts || sd_node_tensor(node) || node->id < v->first_id)
        return true;
    size_t index = node->id - v->first_id;
    if (index >= v->seen.count) {
        if (!SD_RESERVE(&v->seen, index + 1))
            return false;
        memset(v->seen.items + v->seen.count, 0, index + 1 - v->seen.count);
        v->seen.count = index + 1;
    }
    bool seen = v->seen.items[index];
    v->seen.items[index] = true;
    return seen || SD_PUSH(&v->stack, node);
}

static sd_status visit(viewer *v, sd_node *node, sd_error *err)
{
    bool ok = true;
    if (node->kind == SD_NODE_PERSISTENT) {
        ok = view_storage(v->graph, node->storage_use);
    } else if (node->kind == SD_NODE_OBJECT) {
        sd_status status = view_object(v, node, err);
        if (status != SD_OK)
            return status;
        const sd_node *class = sd_class_of(node);
        sd_node *entries = sd_true_entries(node);
        sd_node *hidden = sd_extra_of(node).hidden;
        const sd_node **widest = &v->checkpoint->distributed;
        if (sd_is_distributed(node) &&
            (!*widest || sd_count_sharing_ranks(node) > sd_count_sharing_ranks(*widest)))
            *widest = node;
        v->has_arrays |= node->role == SD_ROLE_ARRAY;
        ok = visit_later(v, node->object->view) && (!entries || visit_later(v, entries)) &&
             (!hidden || visit_later(v, hidden)) && (!class || visit_later(v, (sd_node *)class));
    } else {
        ok = node->kind != SD_NODE_DICT || merge_repeated_keys(node);
        for (size_t i = 0; i < node->count && ok; i++)
            ok = visit_later(v, node->items[i]);
    }
    return ok ? SD_OK : sd_fail_memory(err);
}

/* What a visit reads, and other nodes may share. */
static uint64_t weight_of_visit(const sd_node *node)
{
    if (node->kind != SD_NODE_OBJECT)
        return node->kind == SD_NODE_DICT ? sd_weight(node) : 0;
    const sd_node *text = sd_argument(node, 0);
    return sd_weight(sd_entries(node->object->state)) + (sd_has_text(text) ? sd_weight(text) : 0);
}

sd_status sd_make_views(sd_checkpoint *checkpoint, sd_node *node, uint32_t first_id, sd_error *err)
{
    viewer v = {.checkpoint = checkpoint,
                .graph = &checkpoint->graph,
                .first_id = first_id,
                .budget = sd_budget_start(checkpoint)};
    sd_status status = visit_later(&v, node) ? SD_OK : sd_fail_memory(err);
    while (status == SD_OK && v.stack.count > 0) {
        sd_node *next = v.stack.items[--v.stack.count];
        uint64_t used = v.graph->arena.used;
        status = visit(&v, next, err);
        if (status == SD_OK)
            status = sd_spend(&v.budget, weight_of_visit(next) + v.graph->arena.used - used, err);
    }
    free(v.seen.items);
    free(v.stack.items);
    bool may_be_numpy_model = v.has_arrays && node == checkpoint->root;
    return status == SD_OK && may_be_numpy_model ? sd_adopt_numpy_weights(checkpoint, err) : status;
}
