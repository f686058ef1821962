#include "diagnose/damaged_values.h"

#include "compare/pairing.h"
#include "torch/recognize.h"
#include "view/view.h"

/* One use of a node. Those of a node are chained, so that damage spreads upwards in linear time. */
typedef struct use {
    const sd_node *user;
    uint32_t next; /* 1 + index, or 0 */
    bool required; /* the user cannot do without it */
} use;

typedef struct spreader {
    sd_damaged_values *damaged;
    uint32_t *first_use; /* by node id, as next */
    SD_VECTOR(use) uses;
    SD_VECTOR(const sd_node *) changed;
} spreader;

/* PyTorch's rebuilders make one value of their arguments, however deep those go. */
static bool is_indivisible(const sd_node *node)
{
    if (sd_node_tensor(node) || sd_is_subclass_call(node))
        return true;
    const sd_node *callee = sd_is(node, SD_NODE_OBJECT) ? node->object->callee : NULL;
    return sd_is(callee, SD_NODE_GLOBAL) && sd_text_is(*callee->module, "torch._utils");
}

/* The fields of a named tuple, which is made by __new__, can be None like any tuple's. */
static bool is_required(const sd_damaged_values *c, const sd_node *user, sd_node *const *slot)
{
    if (user->kind != SD_NODE_OBJECT)
        return c->by_node[user->id].essential;
    const sd_object *object = user->object;
    if (slot == &object->args)
        return user->making != SD_BY_NEW;
    return slot == &object->callee || slot == &object->kwargs || slot == &object->state;
}

/* Users come before what they use in c->nodes, except where a node is shared. A tuple that turns
 * out to be essential late may have passed its turn, and then keeps None in place of a part. */
static bool link_uses(spreader *s)
{
    sd_damaged_values *c = s->damaged;
    for (size_t i = 0; i < c->nodes.count; i++) {
        sd_uses uses = {.node = c->nodes.items[i]};
        const sd_tensor *tensor = sd_node_tensor(uses.node);
        for (sd_node **slot; !(tensor && tensor->plain) && (slot = sd_next_use(&uses));) {
            if (!sd_has_uses(*slot))
                continue;
            bool required = is_required(c, uses.node, slot);
            c->by_node[(*slot)->id].essential |= required && (*slot)->kind == SD_NODE_TUPLE;
            if (!SD_PUSH(&s->uses, (use){uses.node, s->first_use[(*slot)->id], required}))
                return false;
            s->first_use[(*slot)->id] = (uint32_t)s->uses.count;
        }
    }
    return true;
}

static bool mark_damaged(spreader *s, const sd_node *node, sd_defect cause, bool unusable)
{
    sd_value_damage *damage = &s->damaged->by_node[node->id];
    unusable |= is_indivisible(node);
    if (damage->cause.kind && (damage->unusable || !unusable))
        return true;
    damage->cause = cause;
    damage->unusable = unusable;
    return SD_PUSH(&s->changed, node);
}

static sd_defect own_defect(const sd_diagnosis *diagnosis, const sd_node *node)
{
    const sd_tensor *tensor = sd_node_tensor(node);
    if (tensor && tensor->fault)
        return (sd_defect){SD_DAMAGE_LOST, tensor->fault};
    const sd_storage *storage = tensor ? tensor->storage : NULL;
    if (node->kind == SD_NODE_PERSISTENT && node->storage_use)
        storage = node->storage_use->storage;
    return storage ? diagnosis->defects[storage->index] : (sd_defect){0};
}

static bool spread(spreader *s, sd_damage_kind kind)
{
    sd_damaged_values *c = s->damaged;
    bool ok = true;
    for (size_t i = 0; i < c->nodes.count && ok; i++) {
        sd_defect own = own_defect(c->diagnosis, c->nodes.items[i]);
        if (own.kind && (!kind || own.kind == kind))
            ok = mark_damaged(s, c->nodes.items[i], own, true);
    }
    ok = ok && (s->changed.count == 0 || link_uses(s));
    while (ok && s->changed.count > 0) {
        const sd_node *node = s->changed.items[--s->changed.count];
        sd_value_damage damage = c->by_node[node->id];
        for (size_t at = s->first_use[node->id]; at && at <= s->uses.count && ok;) {
            const use *by = &s->uses.items[at - 1];
            ok = mark_damaged(s, by->user, damage.cause, damage.unusable && by->required);
            at = by->next;
        }
    }
    return ok;
}

bool sd_damaged_values_find(sd_damaged_values *damaged, sd_diagnosis *diagnosis,
                            sd_damage_kind kind)
{
    uint32_t node_count = diagnosis->checkpoint->graph.node_count;
    *damaged = (sd_damaged_values){.diagnosis = diagnosis,
                                   .by_node = calloc(node_count, sizeof(sd_value_damage)),
                                   .node_count = node_count};
    spreader s = {.damaged = damaged, .first_use = calloc(node_count, sizeof(uint32_t))};
    bool ok = damaged->by_node && s.first_use &&
              sd_reach(&damaged->nodes, diagnosis->checkpoint, diagnosis->selected.node, NULL) &&
              spread(&s, kind);
    free(s.first_use);
    free(s.uses.items);
    free(s.changed.items);
    return ok;
}

void sd_damaged_values_free(sd_damaged_values *damaged)
{
    free(damaged->nodes.items);
    free(damaged->by_node);
}

/* A container whose members are being looked at. */
typedef struct level {
    const sd_node *node;
    const sd_path *path;
    const sd_node *counterpart;
    size_t *partners; /* by member: its index in counterpart; NULL if members go by position */
    size_t next;
} level;

typedef struct visits {
    const sd_path *path; /* the first that led to it */
    bool named;          /* it has one */
    bool open;
    bool searched;
} visits;

typedef struct walker {
    const sd_damaged_values *damaged;
    sd_unusable_fn *tell;
    void *context;
    SD_VECTOR(level) levels;
    visits *visits; /* by node id */
    uint64_t paths;
} walker;

static bool may_hold_damage(const walker *w, const sd_node *node)
{
    return node->id < w->damaged->node_count && w->damaged->by_node[node->id].cause.kind;
}

static sd_status meet(walker *w, const sd_node *node, const sd_path *path,
                      const sd_node *counterpart, sd_error *err)
{
    const sd_checkpoint *checkpoint = w->damaged->diagnosis->checkpoint;
    visits *visited = &w->visits[node->id];
    if (!visited->named)
        *visited = (visits){.path = path, .named = true};
    if (++w->paths > checkpoint->options.max_paths)
        return sd_fail_paths(err, checkpoint);
    if (sd_damage_of(w->damaged, node).unusable)
        return w->tell(w->context, node, path, counterpart, err);
    if (visited->open)
        return SD_OK;
    if (w->levels.count >= checkpoint->options.max_depth)
        return sd_fail_depth(err, checkpoint);
    bool keyed = sd_value_key(node, 0) != NULL;
    level inner = {node, path, keyed == (sd_value_key(counterpart, 0) != NULL) ? counterpart : NULL,
                   NULL, 0};
    if (keyed && inner.counterpart && !(inner.partners = sd_pair_members(node, counterpart, true)))
        return sd_fail_memory(err);
    visited->open = SD_PUSH(&w->levels, inner);
    if (visited->open)
        return SD_OK;
    free(inner.partners);
    return sd_fail_memory(err);
}

static sd_status next_member(walker *w, sd_error *err)
{
    level *at = &w->levels.items[w->levels.count - 1];
    size_t index = at->next++;
    const sd_node *member = sd_value_at(at->node, index);
    if (!member) {
        w->visits[at->node->id].open = false;
        free(at->partners);
        w->levels.count--;
        return SD_OK;
    }
    if (!may_hold_damage(w, member))
        return SD_OK;
    sd_arena *arena = &w->damaged->diagnosis->salvage.arena;
    const sd_path *path = sd_path_to_member(arena, at->path, at->node, index);
    const sd_node *counterpart =
        sd_value_at(at->counterpart, at->partners ? at->partners[index] : index);
    return path ? meet(w, member, path, counterpart, err) : sd_fail_memory(err);
}

/* The path of a use: that of its user, and its key if it is a value in a dict. */
static const sd_path *hidden_path(walker *w, const sd_node *user, sd_node *const *slot, bool *ok)
{
    const sd_path *around = w->visits[user->id].path;
    const sd_node *dict = sd_entries(user);
    size_t index = dict ? ((uintptr_t)slot - (uintptr_t)dict->items) / sizeof *slot : 0;
    if (!dict || index >= dict->count || index % 2 == 0)
        return around;
    const sd_path *path =
        sd_path_to_member(&w->damaged->diagnosis->salvage.arena, around, dict, index / 2);
    *ok = path != NULL;
    return path;
}

/* Views leave out some values, such as a module's plain attributes and the keys of a dict. Those go
 * by the pickle's own keys from the nearest value that has a path. */
static sd_status tell_hidden(walker *w, const sd_node *start, sd_error *err)
{
    SD_VECTOR(const sd_node *) users = {0};
    bool ok = SD_PUSH(&users, start);
    sd_status status = SD_OK;
    w->visits[start->id].searched = true;
    for (size_t i = 0; i < users.count && ok && status == SD_OK; i++) {
        sd_uses uses = {.node = users.items[i]};
        for (sd_node **slot; ok && status == SD_OK && (slot = sd_next_use(&uses));) {
            if (!may_hold_damage(w, *slot) || w->visits[(*slot)->id].searched)
                continue;
            visits *visited = &w->visits[(*slot)->id];
            visited->searched = true;
            if (!visited->named)
                visited->path = hidden_path(w, uses.node, slot, &ok);
            if (!sd_damage_of(w->damaged, *slot).unusable)
                ok = ok && SD_PUSH(&users, *slot);
            else if (ok && !visited->named)
                status = w->tell(w->context, *slot, visited->path, NULL, err);
        }
    }
    free(users.items);
    return ok ? status : sd_fail_memory(err);
}

sd_status sd_damaged_values_walk(const sd_damaged_values *damaged, const sd_node *counterpart,
                                 sd_unusable_fn *tell, void *context, sd_error *err)
{
    const sd_selected *start = &damaged->diagnosis->selected;
    walker w = {.damaged = damaged, .tell = tell, .context = context};
    if (!may_hold_damage(&w, start->node))
        return SD_OK;
    w.visits = calloc(damaged->node_count, sizeof *w.visits);
    if (!w.visits)
        return sd_fail_memory(err);
    sd_status status = meet(&w, start->node, start->path, counterpart, err);
    while (status == SD_OK && w.levels.count > 0)
        status = next_member(&w, err);
    if (status == SD_OK && !sd_damage_of(damaged, start->node).unusable)
        status = tell_hidden(&w, start->node, err);
    for (size_t i = 0; i < w.levels.count; i++)
        free(w.levels.items[i].partners);
    free(w.levels.items);
    free(w.visits);
    return status;
}
