#include "edit/account.h"
#include "edit/data/weights.h"
#include "view/reach.h"
#include "view/view.h"

#include <statedict/weights.h>

typedef struct remover {
    sd_edit edit;
    uint8_t *uses; /* by node id, up to 2 */
    sd_map gone;   /* the keys that are removed from the root */
    sd_node *root; /* its draft, once there is such a key */
} remover;

static bool count_uses(remover *r)
{
    sd_nodes nodes = {0};
    r->uses = calloc(r->edit.node_count, 1);
    bool ok = r->uses && sd_reach(&nodes, r->edit.checkpoint, r->edit.checkpoint->root, NULL);
    for (size_t i = 0; ok && i < nodes.count; i++) {
        sd_uses uses = {.node = nodes.items[i]};
        for (sd_node **use; (use = sd_next_use(&uses));)
            r->uses[(*use)->id] = r->uses[(*use)->id] ? 2 : 1;
    }
    free(nodes.items);
    return ok;
}

static bool is_shared(const remover *r, const sd_node *node)
{
    const sd_containers *containers = &r->edit.containers;
    for (const sd_container *c = sd_container_of(containers, node); c && c->parent != SD_ABSENT;
         c = &containers->list.items[c->parent]) {
        if (r->uses[c->node->id] > 1)
            return true;
    }
    return false;
}

/* The graph's own container of the selected member; NULL if only a view has it. */
static sd_node *holder_of(const sd_selected *selected)
{
    sd_node *entries = sd_entries(selected->parent);
    if (selected->is_hidden)
        return NULL;
    if (entries && entries == sd_true_entries(selected->parent))
        return selected->index < entries->count / 2 ? entries : NULL;
    return sd_stored_members(selected->parent);
}

static sd_status check(const remover *r, const sd_selected *selected, const char *path,
                       sd_error *err)
{
    const char *name = r->edit.checkpoint->name;
    if (!selected->parent) {
        sd_error_fill(err, SD_ERR_ARGUMENT, "%s: an empty path would remove all of it", name);
        sd_advise(err, "Name a part, such as optimizer.");
        return SD_ERR_ARGUMENT;
    }
    if (selected->parent->role == SD_ROLE_MODULE)
        return sd_fail_with(err, SD_CAUSE_WHOLE_MODEL,
                            "%s: '%s' lies in a whole model, whose class fixes its keys", name,
                            path);
    if (holder_of(selected) && !is_shared(r, selected->parent))
        return SD_OK;
    sd_error_fill(err, SD_ERR_CONFLICT, "%s: '%s' cannot be removed, since what holds it is %s",
                  name, path,
                  holder_of(selected) ? "also used elsewhere" : "no plain dict or list");
    sd_advise(err, "Remove all of what holds it.");
    return SD_ERR_CONFLICT;
}

/* Leaves NULL in the draft, so that the other paths keep their positions. */
static sd_status mark(remover *r, const char *path, sd_error *err)
{
    sd_edit *edit = &r->edit;
    sd_selected selected;
    sd_node *draft = NULL;
    sd_status status = sd_select(&selected, edit->checkpoint, path, &edit->scratch, err);
    if (status == SD_OK)
        status = check(r, &selected, path, err);
    if (status == SD_OK)
        status = sd_edit_draft(&draft, edit, holder_of(&selected), selected.path->parent, err);
    if (!draft)
        return status;
    size_t width = draft->kind == SD_NODE_DICT ? 2 : 1;
    sd_node **member = draft->items + width * selected.index;
    if (!member[0])
        return SD_OK;
    member[0] = member[width - 1] = NULL;
    char text[300];
    const sd_node *key = selected.path->key;
    sd_text name =
        sd_is_string(key) ? key->text : sd_text_of(sd_value_describe(key, text, sizeof text));
    if (selected.parent == edit->checkpoint->root && sd_is_string(key)) {
        r->root = draft;
        if (!sd_map_put(&r->gone, name, 0))
            return sd_fail_memory(err);
    }
    return sd_edit_releases(edit, selected.node)
               ? sd_edit_log(edit, SD_CHANGE_DROPPED, selected.path->parent, name, sd_text_of(""),
                             err)
               : sd_fail_memory(err);
}

static void close_gaps(sd_node *draft)
{
    uint32_t kept = 0;
    for (size_t i = 0; i < draft->count; i++) {
        if (draft->items[i])
            draft->items[kept++] = draft->items[i];
    }
    draft->count = kept;
}

/* A file may store a tied weight under one of its names. The other names keep the tensor. */
static sd_status store_tied_names(remover *r, sd_error *err)
{
    sd_checkpoint *checkpoint = r->edit.checkpoint;
    sd_graph *graph = &checkpoint->graph;
    const sd_container *root = sd_container_of(&r->edit.containers, checkpoint->root);
    if (!r->root || !root || !checkpoint->notes)
        return SD_OK;
    sd_weights w;
    sd_status status = SD_OK;
    sd_weights_open(&w, &r->edit.containers, root);
    for (const sd_named *e = NULL; status == SD_OK && (e = sd_weights_next(&w, e));) {
        if (!e->alias_of || !sd_map_find(&r->gone, e->alias_of->key))
            continue;
        status =
            sd_append_entry(graph, r->root, sd_make_text(graph, SD_NODE_STRING, e->key), e->value)
                ? sd_edit_log(&r->edit, SD_CHANGE_REARRANGED, root->path, e->key,
                              sd_text_of("copy"), err)
                : sd_fail_memory(err);
    }
    return sd_weights_free(&w, status, err);
}

sd_status sd_checkpoint_remove(sd_checkpoint *checkpoint, const char *const *paths, size_t count,
                               const sd_edit_options *options, sd_error *err)
{
    sd_edit_options own;
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    own.struct_size = sizeof own;
    own.selection = NULL;
    remover r = {0};
    sd_status status = sd_edit_start(&r.edit, checkpoint, &own, err);
    if (status == SD_OK && !count_uses(&r))
        status = sd_fail_memory(err);
    for (size_t i = 0; i < count && status == SD_OK; i++)
        status = mark(&r, paths[i], err);
    for (size_t i = 0; i < r.edit.drafts.count; i++)
        close_gaps(r.edit.drafts.items[i].copy);
    if (status == SD_OK)
        status = store_tied_names(&r, err);
    sd_map_free(&r.gone);
    free(r.uses);
    return sd_edit_finish(&r.edit, status, err);
}
