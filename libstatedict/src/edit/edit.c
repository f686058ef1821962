#include "edit/account.h"
#include "torch/key_wrappers.h"
#include "view/reach.h"
#include "view/training_state.h"
#include "view/view.h"

/* Counts the uses of each node, up to 2. */
static void count_uses(const sd_nodes *nodes, const sd_node *wall, uint8_t *counts)
{
    for (size_t i = 0; i < nodes->count; i++) {
        sd_uses uses = {.node = nodes->items[i]};
        for (sd_node **use; uses.node != wall && (use = sd_next_use(&uses));)
            counts[(*use)->id] = counts[(*use)->id] ? 2 : 1;
    }
}

static bool find_outside(sd_edit *edit)
{
    const sd_selected *start = &edit->containers.start;
    sd_nodes nodes = {0};
    uint8_t *counts = calloc(edit->node_count, 1);
    edit->outside = calloc(edit->node_count, sizeof *edit->outside);
    bool ok = counts && edit->outside &&
              sd_reach(&nodes, edit->checkpoint, edit->checkpoint->root, start->node);
    if (ok) {
        count_uses(&nodes, start->node, counts);
        for (size_t i = 0; i < nodes.count; i++)
            edit->outside[nodes.items[i]->id] = nodes.items[i] != start->node;
        edit->start_shared = counts[start->node->id] > 1;
    }
    free(counts);
    free(nodes.items);
    return ok;
}

sd_status sd_edit_start(sd_edit *edit, sd_checkpoint *checkpoint, const sd_edit_options *options,
                        sd_error *err)
{
    *edit = (sd_edit){.checkpoint = checkpoint, .node_count = checkpoint->graph.node_count};
    edit->budget = sd_budget_start(checkpoint);
    edit->dropped_before = checkpoint->dropped.count;
    if (sd_options_take(&edit->options, sizeof edit->options, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    edit->changes_before = sd_changes_count(edit->options.changes);
    sd_status status =
        sd_containers_find(&edit->containers, checkpoint, edit->options.selection, err);
    if (status != SD_OK)
        return status;
    edit->draft_of = calloc(edit->node_count, sizeof *edit->draft_of);
    edit->accounted = calloc(edit->node_count, sizeof *edit->accounted);
    bool ok =
        edit->draft_of && edit->accounted && (!edit->containers.start.parent || find_outside(edit));
    return ok ? SD_OK : sd_fail_memory(err);
}

static sd_status fail_shared(const sd_edit *edit, const sd_path *path, sd_error *err)
{
    sd_error_fill(err, SD_ERR_CONFLICT, "%s: %s is also a part of something outside the selection",
                  edit->checkpoint->name, sd_label(path).text);
    sd_advise(err, "Select just that part, or edit the whole file.");
    return SD_ERR_CONFLICT;
}

sd_status sd_edit_draft(sd_node **draft, sd_edit *edit, sd_node *node, const sd_path *path,
                        sd_error *err)
{
    if (edit->is_direct) {
        *draft = node;
        return SD_OK;
    }
    uint32_t *number = &edit->draft_of[node->id];
    bool is_start = node == edit->containers.start.node;
    if (edit->outside && (edit->outside[node->id] || (edit->start_shared && !is_start)))
        return fail_shared(edit, path, err);
    if (!*number) {
        sd_node *copy = sd_make_copy(&edit->checkpoint->graph, node);
        if (!copy || !SD_PUSH(&edit->drafts, (sd_draft){node, copy}))
            return sd_fail_memory(err);
        *number = (uint32_t)edit->drafts.count;
    }
    *draft = edit->drafts.items[*number - 1].copy;
    if (is_start && edit->start_shared)
        edit->new_start = *draft;
    return SD_OK;
}

bool sd_edit_snapshot(sd_node *old, sd_edit *edit, const sd_node *container)
{
    *old = *container;
    if (edit->is_direct)
        old->items = sd_arena_copy(&edit->scratch, old->items, old->count * sizeof(sd_node *));
    return old->items || !edit->is_direct;
}

/* Where the pickle holds a selected member. NULL if only a view does. */
static sd_node **find_start(sd_edit *edit)
{
    const sd_selected *start = &edit->containers.start;
    sd_node *members = sd_stored_members(start->parent);
    if (!members || start->is_hidden)
        return NULL;
    return &members->items[members->kind == SD_NODE_DICT ? 2 * start->index + 1 : start->index];
}

static void apply_draft(const sd_draft *draft)
{
    sd_node *node = draft->original;
    if (node->kind == SD_NODE_OBJECT) {
        memcpy(node->object->slots, draft->copy->object->slots, sizeof node->object->slots);
    } else {
        node->items = draft->copy->items;
        node->count = draft->copy->count;
        node->capacity = draft->copy->capacity;
    }
}

static sd_status apply(sd_edit *edit, sd_error *err)
{
    if (edit->new_root) {
        edit->checkpoint->root = edit->new_root;
    } else if (edit->new_start && !edit->containers.start.parent) {
        edit->checkpoint->root = edit->new_start;
    } else if (edit->new_start) {
        sd_node **slot = find_start(edit);
        if (!slot)
            return fail_shared(edit, edit->containers.start.path, err);
        *slot = edit->new_start;
    }
    for (size_t i = 0; i < edit->drafts.count; i++) {
        if (edit->drafts.items[i].copy != edit->new_start)
            apply_draft(&edit->drafts.items[i]);
    }
    if (!edit->new_root && !edit->new_start && edit->drafts.count == 0)
        return SD_OK;
    return sd_make_views(edit->checkpoint, edit->checkpoint->root, 0, err);
}

sd_status sd_edit_finish(sd_edit *edit, sd_status status, sd_error *err)
{
    if (status == SD_OK)
        status = sd_edit_account(edit, err);
    if (status == SD_OK)
        status = apply(edit, err);
    if (status != SD_OK)
        edit->checkpoint->dropped.count = edit->dropped_before;
    edit->checkpoint->edited |= status == SD_OK;
    edit->checkpoint->converted |= status == SD_OK && edit->converts;
    /* An edit makes no tensors, so there is nothing to recognise. */
    edit->checkpoint->graph.pending.count = 0;
    sd_changes_settle(edit->options.changes, status == SD_OK ? SIZE_MAX : edit->changes_before);
    sd_containers_free(&edit->containers);
    sd_arena_free(&edit->scratch);
    free(edit->draft_of);
    free(edit->drafts.items);
    free(edit->outside);
    free(edit->accounted);
    free(edit->released.items);
    return status;
}

static sd_status log_change(sd_edit *edit, sd_change change, sd_text from, sd_text to,
                            sd_error *err)
{
    const sd_path *path = change.path;
    /* The log keeps a copy of each new path. */
    bool is_new = edit->options.changes && edit->options.changes->last_path != path;
    uint64_t weight = path ? path->size + (is_new ? path->length * sizeof *path : 0) : 0;
    if (sd_spend(&edit->budget, weight, err) != SD_OK)
        return SD_ERR_LIMIT;
    return sd_changes_add(edit->options.changes, change, from, to) ? SD_OK : sd_fail_memory(err);
}

sd_status sd_edit_log(sd_edit *edit, sd_change_kind kind, const sd_path *path, sd_text from,
                      sd_text to, sd_error *err)
{
    return log_change(edit, (sd_change){.kind = kind, .path = path}, from, to, err);
}

static const char *if_printable(const sd_node *key)
{
    return sd_text_plain_start(key->text) == key->text.size ? key->text.data : NULL;
}

sd_status sd_edit_log_rename(sd_edit *edit, const sd_path *path, const sd_node *from,
                             const sd_node *to, sd_error *err)
{
    sd_change change = {SD_CHANGE_RENAMED, path, if_printable(from), .to = if_printable(to)};
    return log_change(edit, change, from->text, to->text, err);
}

sd_status sd_edit_mark_state_dicts(sd_edit *edit, sd_error *err)
{
    sd_containers *containers = &edit->containers;
    size_t found = sd_find_state_dicts(containers);
    if (found == SD_ABSENT)
        return sd_fail_memory(err);
    const sd_node *start = containers->start.node;
    if (found > 0)
        return SD_OK;
    /* A dict that the caller selected needs no guessing, and an empty one has no keys to miss. */
    if (sd_value_kind(start) == SD_KIND_DICT && !sd_is_optimizer(start) &&
        (sd_value_count(start) == 0 ||
         (containers->start.path && sd_holds_tensors(containers, start)))) {
        containers->list.items[0].is_state_dict = true;
        return SD_OK;
    }
    return sd_fail_no_state_dict(err, containers);
}

sd_status sd_edit_prefix(sd_text *out, sd_edit *edit, const char *prefix, sd_error *err)
{
    sd_text text = sd_text_of(prefix ? prefix : SD_PARALLEL_PREFIX);
    text.size -= sd_text_ends(text, ".");
    if (text.size == 0 || !sd_utf8_valid(text)) {
        sd_error_fill(err, SD_ERR_ARGUMENT, "the prefix is empty or not UTF-8");
        sd_advise(err, "A prefix is a name such as module or model.encoder.");
        return SD_ERR_ARGUMENT;
    }
    *out = (sd_text){sd_arena_join(&edit->scratch, text, sd_text_of(".")), text.size + 1};
    return out->data ? SD_OK : sd_fail_memory(err);
}

sd_status sd_warn_of_optimizer(sd_edit *edit, sd_error *err)
{
    bool found;
    sd_status status = sd_has_optimizer(&found, edit->checkpoint, err);
    return !found ? status
                  : sd_edit_log(edit, SD_CHANGE_OUTDATED, NULL, sd_text_of("the optimizer"),
                                sd_text_of("its state is that of the old parameters, so the new "
                                           "model's optimizer may not load it"),
                                err);
}
