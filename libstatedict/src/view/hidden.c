/* Adds to the containers what their members leave out. A module names its own hidden values. Any
 * tensor that still has no path, such as an attribute of a Parameter or a key of a dict, is found
 * in the pickle itself, and becomes a hidden member of the nearest container. */
#include "view/hidden.h"

#include "torch/tensor_calls.h"
#include "view/reach.h"

#include <stdio.h>

enum { LONGEST_NAME = 240 };

typedef struct place {
    sd_node *node;
    size_t container; /* the nearest */
    sd_text name;     /* the keys on the way from there */
} place;

typedef struct searcher {
    sd_containers *containers;
    sd_arena scratch;
    uint8_t *state; /* by node id */
    SD_VECTOR(place) open;
    SD_VECTOR(place) found;
    sd_map names; /* how often each has been given */
} searcher;

enum { MET = 1, NAMED = 2 };

bool sd_extend_members(sd_containers *containers, sd_container *container, sd_node *const *entries,
                       size_t count)
{
    sd_arena *arena = &containers->arena;
    size_t before = sd_value_count(container->members);
    size_t total = 2 * (before + count);
    sd_node **items = sd_arena_alloc(arena, (total + 1) * sizeof *items);
    if (!items || total > UINT32_MAX)
        return false;
    for (size_t i = 0; i < before; i++) {
        const sd_node *key = sd_value_key(container->members, i);
        items[2 * i] = key ? (sd_node *)key : sd_make_position(arena, i);
        items[2 * i + 1] = (sd_node *)sd_value_at(container->members, i);
        if (!items[2 * i])
            return false;
    }
    for (size_t i = 0; i < 2 * count; i++)
        items[2 * before + i] = entries[i];
    container->members = sd_make_loose_dict(arena, items, total / 2);
    return container->members != NULL;
}

/* A bare storage in a place without a view is not seen as a tensor, and only verifying reads it. */
static bool is_stored(const sd_node *node)
{
    return sd_comparable_tensor(node) != NULL;
}

static void mark_parts(searcher *s, const sd_node *node)
{
    const sd_tensor *tensor = sd_node_tensor(node);
    s->state[node->id] |= NAMED;
    for (size_t i = 0; tensor && tensor->node == node && sd_tensor_part(tensor, i, NULL); i++)
        s->state[sd_tensor_part(tensor, i, NULL)->node->id] |= NAMED;
}

static void mark_named(searcher *s)
{
    const sd_containers *containers = s->containers;
    mark_parts(s, containers->start.node);
    for (size_t c = 0; c < containers->list.count; c++) {
        const sd_node *members = containers->list.items[c].members;
        for (size_t i = 0; i < sd_value_count(members); i++) {
            if (is_stored(sd_value_at(members, i)))
                mark_parts(s, sd_value_at(members, i));
        }
    }
}

static bool meet(searcher *s, const place *from, sd_node *node, const sd_node *key)
{
    const sd_tensor *tensor = sd_node_tensor(node);
    uint8_t *state = node && sd_has_uses(node) ? &s->state[node->id] : NULL;
    if (!state || (*state & MET) || ((*state & NAMED) && tensor && tensor->plain))
        return true;
    *state |= MET;
    const sd_container *own = sd_container_of(s->containers, node);
    if (own)
        return true;
    place next = {node, from->container, from->name};
    if (sd_is_string(key) && next.name.size + key->text.size < LONGEST_NAME) {
        char text[LONGEST_NAME + 1];
        next.name.size = (size_t)snprintf(text, sizeof text, "%s%s%s", from->name.data,
                                          from->name.size ? "." : "", key->text.data);
        next.name.data = sd_arena_text(&s->scratch, (sd_text){text, next.name.size});
    }
    if (is_stored(node) && !(*state & NAMED) && sd_comparable_tensor(node)->count > 0) {
        mark_parts(s, node);
        if (!SD_PUSH(&s->found, next))
            return false;
    }
    return next.name.data && SD_PUSH(&s->open, next);
}

/* A tensor's own call holds its storage, parts and scales. Only its attributes hold more. */
static bool meet_uses(searcher *s, const place *at)
{
    if (is_stored(at->node))
        return meet(s, at, sd_tensor_attributes(at->node), NULL);
    const sd_node *dict = sd_entries(at->node);
    sd_uses uses = {.node = at->node};
    bool ok = true;
    for (sd_node **use; ok && (use = sd_next_use(&uses));) {
        size_t index = dict ? ((uintptr_t)use - (uintptr_t)dict->items) / sizeof *use : 0;
        ok = meet(s, at, *use, dict && index < dict->count && index % 2 ? use[-1] : NULL);
    }
    return ok;
}

static bool search(searcher *s, size_t index)
{
    const sd_container *container = &s->containers->list.items[index];
    place start = {container->node, index, sd_text_of("")};
    bool ok = true;
    /* Members go first, so that what they lead to is named after them. */
    for (size_t i = 0; i < sd_value_count(container->members) && ok; i++)
        ok = meet(s, &start, (sd_node *)sd_value_at(container->members, i),
                  sd_value_key(container->members, i));
    ok = ok && meet_uses(s, &start);
    for (size_t i = 0; i < s->open.count && ok; i++)
        ok = meet_uses(s, (place[]){s->open.items[i]});
    s->open.count = 0;
    return ok;
}

/* The brackets keep the name apart from the container's own keys. */
static sd_node *make_name(searcher *s, sd_text name)
{
    size_t *uses = sd_map_put(&s->names, name, 0);
    char text[LONGEST_NAME + 48];
    if (!uses)
        return NULL;
    snprintf(text, sizeof text, "%s[%zu]", name.size ? name.data : "tensor", (*uses)++);
    return sd_make_loose_string(&s->containers->arena, sd_text_of(text));
}

static bool adopt_found(searcher *s, size_t index)
{
    sd_container *container = &s->containers->list.items[index];
    sd_node **entries = sd_arena_alloc(&s->scratch, 2 * s->found.count * sizeof *entries);
    bool ok = entries != NULL;
    for (size_t i = 0; i < s->found.count && ok; i++) {
        sd_node *node = s->found.items[i].node;
        entries[2 * i] = make_name(s, s->found.items[i].name);
        entries[2 * i + 1] = node;
        ok = entries[2 * i] != NULL;
    }
    if (!container->hidden_kind)
        container->hidden_kind = SD_HIDDEN_UNNAMED;
    ok = ok && sd_extend_members(s->containers, container, entries, s->found.count);
    s->found.count = 0;
    sd_map_free(&s->names);
    return ok;
}

bool sd_adopt_unnamed(sd_containers *containers, sd_container_test *adopted, void *context)
{
    searcher s = {.containers = containers, .state = calloc(containers->node_count + 1, 1)};
    bool ok = s.state != NULL;
    if (ok)
        mark_named(&s);
    for (size_t i = 0; i < containers->list.count && ok; i++)
        ok = search(&s, i) && (s.found.count == 0 || (adopt_found(&s, i) && adopted(context, i)));
    free(s.state);
    free(s.open.items);
    free(s.found.items);
    sd_arena_free(&s.scratch);
    return ok;
}
