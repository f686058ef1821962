#include "pickle/graph.h"

#include "pickle/stored.h"

const sd_object sd_no_parts = {0};

void sd_graph_free(sd_graph *graph)
{
    sd_stored_free_all(graph);
    sd_arena_free(&graph->arena);
    free(graph->pending.items);
    free(graph->packed.items);
    *graph = (sd_graph){0};
}

/* Most passes look only at a dict's keys, or only at its values, and not at their arguments. */
enum { OTHER_LANE, TEXT_LANE, OBJECT_LANE };

static size_t lane_of(sd_node_kind kind)
{
    if (kind == SD_NODE_STRING || kind == SD_NODE_OLD_STRING)
        return TEXT_LANE;
    return kind == SD_NODE_OBJECT ? OBJECT_LANE : OTHER_LANE;
}

char *sd_make_room_for_text(sd_graph *graph, size_t size)
{
    return size < SIZE_MAX ? sd_arena_alloc_in(&graph->arena, TEXT_LANE, size + 1) : NULL;
}

sd_node *sd_make(sd_graph *graph, sd_node_kind kind)
{
    sd_node *node = graph->recycled;
    if (node) {
        graph->recycled = node->persistent_id;
        *node = (sd_node){.kind = (uint8_t)kind, .id = node->id};
        return node;
    }
    if (graph->node_count < UINT32_MAX)
        node = sd_arena_alloc_in(&graph->arena, lane_of(kind), sizeof *node);
    if (node) {
        node->kind = (uint8_t)kind;
        node->id = graph->node_count++;
    }
    return node;
}

/* NOLINTBEGIN(misc-no-recursion): the callers have checked that the value is shallow */
void sd_drop_call(sd_graph *graph, sd_node *object)
{
    sd_recycle(graph, object->object->args);
    sd_arena_recycle(&graph->arena, object->object, sizeof *object->object);
    object->object = (sd_object *)&sd_no_parts;
}

void sd_recycle(sd_graph *graph, sd_node *node)
{
    bool is_constant =
        node->kind <= SD_NODE_BOOL || node == graph->empty_tuple ||
        (node->kind == SD_NODE_INT && (uint64_t)node->integer < SD_COUNT_OF(graph->small_ints));
    if (is_constant || node->is_fetched || node->kind == SD_NODE_GLOBAL)
        return;
    if (node->kind == SD_NODE_OBJECT) {
        sd_drop_call(graph, node);
    } else if (node->kind == SD_NODE_PERSISTENT) {
        sd_recycle(graph, node->persistent_id);
    } else if (sd_has_items(node)) {
        for (size_t i = 0; i < node->count; i++)
            sd_recycle(graph, node->items[i]);
        graph->item_count -= node->count;
        sd_arena_recycle(&graph->arena, node->items, node->capacity * sizeof(sd_node *));
    }
    *node = (sd_node){.id = node->id, .persistent_id = graph->recycled};
    graph->recycled = node;
}
/* NOLINTEND(misc-no-recursion) */

static sd_node *make_integer(sd_graph *graph, sd_node_kind kind, int64_t value, sd_node **cache)
{
    if (*cache)
        return *cache;
    *cache = sd_make(graph, kind);
    if (*cache)
        (*cache)->integer = value;
    return *cache;
}

sd_node *sd_make_none(sd_graph *graph)
{
    return make_integer(graph, SD_NODE_NONE, 0, &graph->constants[2]);
}

sd_node *sd_make_bool(sd_graph *graph, bool value)
{
    return make_integer(graph, SD_NODE_BOOL, value, &graph->constants[value]);
}

sd_node *sd_make_int(sd_graph *graph, int64_t value)
{
    sd_node *unshared = NULL;
    bool small = (uint64_t)value < SD_COUNT_OF(graph->small_ints);
    return make_integer(graph, SD_NODE_INT, value, small ? &graph->small_ints[value] : &unshared);
}

sd_node *sd_make_float(sd_graph *graph, double value)
{
    sd_node *node = sd_make(graph, SD_NODE_FLOAT);
    if (node)
        node->real = value;
    return node;
}

sd_node *sd_adopt_text(sd_graph *graph, sd_node_kind kind, const char *data, size_t size)
{
    sd_node *node = data ? sd_make(graph, kind) : NULL;
    if (node)
        node->text = (sd_text){data, size};
    return node;
}

sd_node *sd_make_file_string(sd_graph *graph, sd_text text)
{
    return sd_adopt_text(graph, sd_file_string_kind(text), text.data, text.size);
}

sd_node *sd_make_text(sd_graph *graph, sd_node_kind kind, sd_text text)
{
    return sd_adopt_text(graph, kind, sd_arena_text(&graph->arena, text), text.size);
}

sd_node *sd_make_string(sd_graph *graph, const char *string)
{
    return sd_make_text(graph, SD_NODE_STRING, sd_text_of(string));
}

bool sd_append(sd_graph *graph, sd_node *container, sd_node *const *items, size_t count)
{
    if (!container || count > UINT32_MAX / 2 - container->count)
        return false;
    size_t needed = container->count + count;
    if (needed > container->capacity) {
        size_t capacity = sd_max(needed, 2 * (size_t)container->capacity);
        sd_node **grown = sd_arena_alloc(&graph->arena, capacity * sizeof(sd_node *));
        if (!grown)
            return false;
        if (container->count > 0)
            memcpy(grown, container->items, container->count * sizeof(sd_node *));
        container->items = grown;
        container->capacity = (uint32_t)capacity;
    }
    for (size_t i = 0; i < count; i++) {
        if (!items[i])
            return false;
        container->items[container->count + i] = items[i];
    }
    container->count = (uint32_t)needed;
    graph->item_count += count;
    return true;
}

bool sd_append_recycling(sd_graph *graph, sd_node *container, sd_node *const *items, size_t count)
{
    if (!container)
        return false;
    sd_node old = *container;
    bool ok = sd_append(graph, container, items, count);
    if (container->items != old.items)
        sd_arena_recycle(&graph->arena, old.items, old.capacity * sizeof(sd_node *));
    return ok;
}

bool sd_append_entry(sd_graph *graph, sd_node *dict, sd_node *key, sd_node *value)
{
    return sd_append(graph, dict, (sd_node *[]){key, value}, 2);
}

sd_node *sd_ensure(sd_graph *graph, sd_node **slot, sd_node_kind kind)
{
    if (!*slot)
        *slot = sd_make(graph, kind);
    return *slot;
}

sd_node *sd_make_items(sd_graph *graph, sd_node_kind kind, sd_node *const *items, size_t count)
{
    if (kind == SD_NODE_TUPLE && count == 0)
        return sd_ensure(graph, &graph->empty_tuple, kind);
    sd_node *node = sd_make(graph, kind);
    return sd_append(graph, node, items, count) ? node : NULL;
}

sd_node *sd_make_int_tuple(sd_graph *graph, const int64_t *values, size_t count)
{
    sd_node *tuple = sd_make(graph, SD_NODE_TUPLE);
    for (size_t i = 0; i < count; i++) {
        if (!sd_append(graph, tuple, (sd_node *[]){sd_make_int(graph, values[i])}, 1))
            return NULL;
    }
    return tuple;
}

sd_node *sd_make_global_text(sd_graph *graph, sd_text module, sd_text name)
{
    sd_text names[] = {{sd_arena_text(&graph->arena, module), module.size},
                       {sd_arena_text(&graph->arena, name), name.size}};
    const sd_text *kept = sd_arena_copy(&graph->arena, names, sizeof names);
    sd_node *node = kept && names[0].data && names[1].data ? sd_make(graph, SD_NODE_GLOBAL) : NULL;
    if (node) {
        node->module = &kept[0];
        node->name = &kept[1];
    }
    return node;
}

sd_node *sd_make_global(sd_graph *graph, const char *module, const char *name)
{
    return sd_make_global_text(graph, sd_text_of(module), sd_text_of(name));
}

sd_node *sd_make_object(sd_graph *graph, sd_making making, sd_node *callee, sd_node *args)
{
    sd_object *object =
        callee && args ? sd_arena_alloc_in(&graph->arena, OBJECT_LANE, sizeof *object) : NULL;
    sd_node *node = object ? sd_make(graph, SD_NODE_OBJECT) : NULL;
    if (!node)
        return NULL;
    node->making = making & 3U;
    node->object = object;
    object->callee = callee;
    object->args = args;
    return SD_PUSH(&graph->pending, node) ? node : NULL;
}

sd_node *sd_make_persistent(sd_graph *graph, sd_node *id)
{
    sd_node *node = id ? sd_make(graph, SD_NODE_PERSISTENT) : NULL;
    if (!node)
        return NULL;
    node->persistent_id = id;
    return SD_PUSH(&graph->pending, node) ? node : NULL;
}

static sd_node *copy_container(sd_graph *graph, const sd_node *node)
{
    return sd_make_items(graph, node->kind, node->items, node->count);
}

sd_node *sd_make_copy(sd_graph *graph, const sd_node *node)
{
    if (sd_has_items(node))
        return copy_container(graph, node);
    const sd_object *old = node->object;
    sd_node *copy = sd_make_object(graph, node->making, old->callee, old->args);
    if (!copy)
        return NULL;
    memcpy(copy->object->slots, old->slots, sizeof old->slots);
    if (old->items)
        copy->object->items = copy_container(graph, old->items);
    if (old->entries)
        copy->object->entries = copy_container(graph, old->entries);
    bool whole = !old->items == !copy->object->items && !old->entries == !copy->object->entries;
    return whole ? copy : NULL;
}

sd_node **sd_node_slots(const sd_node *node, size_t *count)
{
    if (sd_has_items(node)) {
        *count = node->count;
        return node->items;
    }
    if (node->kind == SD_NODE_OBJECT) {
        *count = SD_OBJECT_SLOTS;
        return node->object->slots;
    }
    *count = node->kind == SD_NODE_PERSISTENT;
    return (sd_node **)&node->persistent_id;
}

sd_node *sd_entries(const sd_node *node)
{
    if (sd_is(node, SD_NODE_OBJECT))
        return node->object->entries;
    return sd_is(node, SD_NODE_DICT) ? (sd_node *)node : NULL;
}

sd_node **sd_entry_slot(const sd_node *node, const char *key)
{
    sd_node *dict = sd_entries(node);
    sd_text wanted = sd_text_of(key);
    for (size_t i = 0; dict && i < dict->count; i += 2) {
        if (sd_is_string(dict->items[i]) && sd_text_equal(dict->items[i]->text, wanted))
            return &dict->items[i + 1];
    }
    return NULL;
}

sd_node *sd_entry_value(const sd_node *node, const char *key)
{
    sd_node **slot = sd_entry_slot(node, key);
    return slot ? *slot : NULL;
}

sd_node *sd_attribute(const sd_node *node, const char *name)
{
    return sd_is(node, SD_NODE_OBJECT) ? sd_entry_value(node->object->state, name) : NULL;
}

sd_node *sd_make_with_item(sd_graph *graph, const sd_node *tuple, size_t index, sd_node *item)
{
    sd_node *copy = tuple && item ? sd_make_copy(graph, tuple) : NULL;
    if (copy)
        copy->items[index] = item;
    return copy;
}
