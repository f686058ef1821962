#include "diagnose/damaged_values.h"

#include "compare/pairing.h"
#include "view/view.h"
#include "view/walk.h"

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
    /* PyTorch's rebuilders make one value of their arguments, however deep those go. */
    unusable |= sd_node_tensor(node) || sd_is_rebuilder_call(node);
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

/* The same container in the other checkpoint, and each member's partner there. */
typedef struct counterparts {
    const sd_node *container;
    size_t partners[];
} counterparts;

typedef struct visits {
    const sd_path *path; /* the first that led to it */
    bool named;          /* it has one */
    bool searched;
} visits;

typedef struct walker {
    const sd_damaged_values *damaged;
    sd_unusable_fn *tell;
    void *context;
    sd_walk walk;   /* its data are counterparts, or NULL */
    visits *visits; /* by node id */
} walker;

static bool may_hold_damage(const walker *w, const sd_node *node)
{
    return node->id < w->damaged->node_count && w->damaged->by_node[node->id].cause.kind;
}

static sd_status enter(walker *w, const sd_node *counterpart, sd_error *err)
{
    const sd_node *node = w->walk.value;
    bool keyed = sd_value_key(node, 0) != NULL;
    if (!counterpart || keyed != (sd_value_key(counterpart, 0) != NULL))
        return sd_walk_enter(&w->walk, NULL, err);
    counterparts *found = malloc(sizeof *found + sd_value_count(node) * sizeof *found->partners);
    sd_status status = found ? sd_walk_enter(&w->walk, found, err) : sd_fail_memory(err);
    if (status != SD_OK)
        return status;
    found->container = counterpart;
    for (size_t i = 0; i < sd_value_count(node); i++)
        found->partners[i] = i;
    return keyed ? sd_pair_members(found->partners, node, counterpart, true, &w->walk.budget, err)
                 : SD_OK;
}

static sd_status visit(walker *w, const sd_node *counterpart, sd_error *err)
{
    const sd_node *node = w->walk.value;
    const counterparts *around = w->walk.data;
    sd_status status = sd_walk_count(&w->walk, err);
    if (status != SD_OK)
        return status;
    if (w->walk.levels.count > 0)
        counterpart =
            around ? sd_value_at(around->container, around->partners[w->walk.index]) : NULL;
    if (!w->visits[node->id].named)
        w->visits[node->id] = (visits){.path = w->walk.path, .named = true};
    if (sd_damage_of(w->damaged, node).unusable)
        return w->tell(w->context, node, w->walk.path, counterpart, err);
    return sd_walk_in_cycle(&w->walk) ? SD_OK : enter(w, counterpart, err);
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
    sd_status status = SD_OK;
    sd_walk_start(&w.walk, damaged->diagnosis->checkpoint, start,
                  &damaged->diagnosis->salvage.arena);
    for (; status == SD_OK && w.walk.value; sd_walk_next(&w.walk))
        status = may_hold_damage(&w, w.walk.value) ? visit(&w, counterpart, err) : SD_OK;
    if (status == SD_OK && !sd_damage_of(damaged, start->node).unusable)
        status = tell_hidden(&w, start->node, err);
    sd_walk_free(&w.walk);
    free(w.visits);
    return status;
}
