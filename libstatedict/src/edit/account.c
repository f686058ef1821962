#include "edit/account.h"

#include "torch/calls.h"
#include "view/quantized.h"
#include "view/reach.h"
#include "view/training_state.h"

bool sd_edit_releases(sd_edit *edit, const sd_node *value)
{
    return edit->is_direct || !sd_has_uses(value) || SD_PUSH(&edit->released, (sd_node *)value);
}

sd_status sd_edit_omits(sd_edit *edit, const sd_node *value, sd_dropped omission, sd_error *err)
{
    const sd_path *path = omission.omission.path;
    if (sd_spend(&edit->budget, sd_path_length(path) * sizeof *path, err) != SD_OK)
        return SD_ERR_LIMIT;
    return (!value || sd_edit_releases(edit, value)) && sd_add_dropped(edit->checkpoint, omission)
               ? SD_OK
               : sd_fail_memory(err);
}

typedef struct contents {
    bool has_kept;
    bool has_weights; /* that are gone */
    bool is_packed;   /* within the packed weights or the scales of a quantized layer */
    bool is_copy;     /* within an average of the weights, or an adapter's */
    bool is_selected;
} contents;

typedef struct account {
    sd_edit *edit;
    bool *kept; /* by node id: the result holds it, or it was released */
    sd_containers before;
    contents *contents; /* by container */
    bool has_narrow_weight;
    sd_map kept_views;
    sd_arena scratch;
} account;

static sd_node *as_edited(const sd_edit *edit, sd_node *node)
{
    uint32_t draft = node->id < edit->node_count ? edit->draft_of[node->id] : 0;
    return draft ? edit->drafts.items[draft - 1].copy : node;
}

static bool keep(account *a, sd_nodes *open, sd_node *node)
{
    const sd_tensor *tensor = sd_node_tensor(node);
    bool known = !sd_has_uses(node) || a->kept[node->id];
    a->kept[node->id] |= !known;
    return known || (tensor && tensor->plain) || SD_PUSH(open, node);
}

static bool mark_kept(account *a, sd_node *start)
{
    const sd_edit *edit = a->edit;
    sd_nodes open = {0};
    bool ok = keep(a, &open, start);
    for (size_t i = 0; i < edit->released.count && ok; i++)
        ok = keep(a, &open, edit->released.items[i]);
    while (ok && open.count > 0) {
        sd_uses uses = {.node = as_edited(edit, open.items[--open.count])};
        for (sd_node **use; ok && (use = sd_next_use(&uses));)
            ok = keep(a, &open, *use);
    }
    free(open.items);
    return ok;
}

static bool is_kept(const account *a, const sd_node *node)
{
    return node->id < a->edit->node_count && (a->kept[node->id] || a->edit->accounted[node->id]);
}

/* A model that is saved both whole and as a state dict has two tensors for each weight. */
static sd_text view_key(account *a, const sd_tensor *tensor)
{
    uint64_t key[] = {tensor->storage->index, (uint64_t)tensor->offset, tensor->count};
    return (sd_text){sd_arena_copy(&a->scratch, key, sizeof key), sizeof key};
}

static bool index_kept_views(account *a)
{
    bool ok = true;
    for (size_t c = 0; c < a->before.list.count; c++) {
        const sd_node *members = a->before.list.items[c].members;
        for (size_t i = 0; i < sd_value_count(members) && ok; i++) {
            const sd_tensor *tensor = sd_node_tensor(sd_value_at(members, i));
            if (!tensor || !tensor->storage || !is_kept(a, sd_value_at(members, i)))
                continue;
            sd_text key = view_key(a, tensor);
            ok = key.data && sd_map_put(&a->kept_views, key, 0);
        }
    }
    return ok;
}

static bool looks_like_weight(const account *a, size_t index, size_t member)
{
    const sd_container *container = &a->before.list.items[index];
    const sd_node *key = sd_value_key(container->members, member);
    const sd_node *value = sd_value_at(container->members, member);
    const sd_tensor *tensor = sd_node_tensor(value);
    bool shown = member < sd_value_count(container->node);
    if (!a->contents[index].is_selected || container->in_optimizer || is_kept(a, value) ||
        (!tensor && !sd_value_subclass(value)) || sd_is_optimizer_entry(key, value))
        return false;
    if (sd_is_parameter_call(sd_call_of(value)) || a->contents[index].is_packed ||
        (tensor && tensor->quantizer))
        return true;
    if (a->contents[index].is_copy && tensor && tensor->rank > 0)
        return true;
    if (shown)
        return container->is_state_dict && !is_kept(a, container->node);
    /* Scales are kept as attributes of a layer, and by bitsandbytes as those of a Parameter. */
    return (key->id == SD_LOOSE_ID || a->has_narrow_weight) && sd_names_scale(key->text);
}

static sd_status is_lost_weight(bool *lost, account *a, size_t index, size_t member, sd_error *err)
{
    const sd_tensor *tensor =
        sd_node_tensor(sd_value_at(a->before.list.items[index].members, member));
    *lost = looks_like_weight(a, index, member);
    if (!*lost || !tensor || !tensor->storage)
        return SD_OK;
    sd_text key = view_key(a, tensor);
    if (!key.data || (a->kept_views.count == 0 &&
                      !(index_kept_views(a) && sd_map_put(&a->kept_views, sd_text_of(""), 0))))
        return sd_fail_memory(err);
    *lost = sd_map_get(&a->kept_views, key) == SD_ABSENT;
    return SD_OK;
}

/* A script's hidden members were never in the graph, and are among the dropped from the start. */
static size_t count_members(const sd_container *container)
{
    return sd_value_count(container->hidden_kind == SD_HIDDEN_IN_SCRIPT ? container->node
                                                                        : container->members);
}

static sd_status survey(account *a, sd_error *err)
{
    const sd_container *all = a->before.list.items;
    for (size_t c = 0; c < a->before.list.count; c++) {
        contents above = c ? a->contents[all[c].parent] : (contents){0};
        const sd_node *key = c ? all[c].path->key : NULL;
        a->contents[c].is_packed = above.is_packed || sd_holds_packed_weights(all[c].node) ||
                                   sd_is_quant_state(key, all[c].node) ||
                                   (a->has_narrow_weight && sd_is_table_of_scales(key));
        a->contents[c].is_copy = above.is_copy || sd_names_other_weights(key);
        a->contents[c].is_selected =
            above.is_selected || all[c].node == a->edit->containers.start.node;
    }
    sd_status status = SD_OK;
    for (size_t c = a->before.list.count; c-- > 0 && status == SD_OK;) {
        contents *own = &a->contents[c];
        own->has_kept |= all[c].holds_tensors && is_kept(a, all[c].node);
        for (size_t i = 0; all[c].holds_tensors && i < count_members(&all[c]) && status == SD_OK;
             i++) {
            const sd_node *value = sd_value_at(all[c].members, i);
            bool lost;
            status = is_lost_weight(&lost, a, c, i, err);
            own->has_weights |= lost;
            own->has_kept |= sd_node_tensor(value) && is_kept(a, value);
        }
        if (c > 0) {
            a->contents[all[c].parent].has_kept |= own->has_kept;
            a->contents[all[c].parent].has_weights |= own->has_weights;
        }
    }
    return status;
}

static const char *reason_for(const sd_container *container, size_t member, bool has_weights)
{
    const sd_node *key = sd_value_key(container->members, member);
    const sd_node *value = sd_value_at(container->members, member);
    if (sd_holds_packed_weights(value))
        return "packed weights, which only the whole model can hold";
    if (member >= sd_value_count(container->node) || container->is_hidden)
        return has_weights ? "weights outside the state dict" : "outside the model's state dict";
    if (has_weights)
        return "weights beside the model's state dict";
    return container->in_optimizer || sd_is_optimizer_entry(key, value) ? "optimizer state"
                                                                        : "no part of the model";
}

/* Names the members that are gone whole. Those that are gone in part have their own turn. */
static sd_status omit_members(account *a, size_t index, sd_error *err)
{
    const sd_container *container = &a->before.list.items[index];
    sd_status status = SD_OK;
    for (size_t i = 0; i < count_members(container) && status == SD_OK; i++) {
        const sd_node *value = sd_value_at(container->members, i);
        const sd_container *inner = sd_container_of(&a->before, value);
        contents within = inner ? a->contents[inner - a->before.list.items] : (contents){0};
        bool shown = i < sd_value_count(container->node);
        /* A plain value may be one node with an equal one elsewhere, so its container decides. */
        bool gone = sd_holds_tensors(&a->before, value) || sd_comparable_tensor(value)
                        ? !is_kept(a, value) && !within.has_kept
                        : shown && !is_kept(a, container->node);
        if (!gone)
            continue;
        sd_omission omission = {
            .path = sd_path_to_member(&a->scratch, container->path, container->members, i)};
        status = omission.path ? is_lost_weight(&omission.has_weights, a, index, i, err)
                               : sd_fail_memory(err);
        omission.has_weights |= within.has_weights;
        omission.reason = reason_for(container, i, omission.has_weights);
        omission.is_beside_model = shown && !container->is_hidden && !omission.has_weights;
        const char *advice = shown && !container->is_hidden && !a->has_narrow_weight
                                 ? "Select the state dict that you mean."
                                 : NULL;
        if (status == SD_OK)
            status = sd_edit_omits(a->edit, NULL, (sd_dropped){omission, .advice = advice}, err);
    }
    return status;
}

static sd_status omit_all(account *a, sd_error *err)
{
    sd_containers *before = &a->before;
    a->contents = calloc(before->list.count + 1, sizeof *a->contents);
    if (!a->contents || sd_find_state_dicts(before) == SD_ABSENT ||
        !sd_find_narrow_weight(&a->has_narrow_weight, before))
        return sd_fail_memory(err);
    sd_status status = survey(a, err);
    for (size_t c = 0; c < before->list.count && status == SD_OK; c++) {
        bool whole = a->kept[before->list.items[c].node->id] && a->edit->drafts.count == 0;
        if ((a->contents[c].has_kept || c == 0) && !whole)
            status = omit_members(a, c, err);
    }
    return status;
}

/* Renaming keys keeps every value, and so need not pay for the comparison. */
static bool keeps_all_uses(const sd_edit *edit)
{
    for (size_t i = 0; i < edit->drafts.count; i++) {
        sd_uses before = {.node = edit->drafts.items[i].original};
        sd_uses after = {.node = edit->drafts.items[i].copy};
        for (sd_node **old; (old = sd_next_use(&before));) {
            sd_node **new = sd_next_use(&after);
            if (sd_has_uses(*old) && (!new || *new != *old))
                return false;
        }
    }
    return !edit->new_start && !edit->new_root;
}

sd_status sd_edit_account(sd_edit *edit, sd_error *err)
{
    if (keeps_all_uses(edit))
        return SD_OK;
    sd_node *start = edit->new_start ? edit->new_start : edit->containers.start.node;
    account a = {.edit = edit, .kept = calloc(edit->checkpoint->graph.node_count, sizeof *a.kept)};
    sd_status status =
        a.kept && mark_kept(&a, edit->new_root ? edit->new_root : start)
            ? sd_containers_find_all(&a.before, edit->checkpoint,
                                     edit->new_root ? NULL : edit->options.selection, err)
            : sd_fail_memory(err);
    if (status == SD_OK)
        status = omit_all(&a, err);
    sd_containers_free(&a.before);
    sd_map_free(&a.kept_views);
    sd_arena_free(&a.scratch);
    free(a.contents);
    free(a.kept);
    return status;
}
