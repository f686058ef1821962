/* Turns the changed entries of a state dict into a draft. */
#include "edit/account.h"
#include "edit/data/weights.h"
#include "edit/keys/rekeying.h"
#include "torch/recognize.h"
#include "torch/synthesize.h"
#include "torch/tensor_calls.h"
#include "view/view.h"

static bool stays_alias(const sd_named *entry)
{
    const sd_named *of = entry->alias_of;
    return of && of->key.data && sd_same_view(entry->tensor, of->tensor);
}

static sd_status find_new_key(void *context, sd_arena *arena, sd_text *name, sd_error *err)
{
    (void)arena;
    (void)err;
    const sd_weights *w = context;
    size_t index = sd_map_get(&w->by_key, *name);
    const sd_named *entry = index == SD_ABSENT ? NULL : w->all.items[index];
    if (entry)
        *name = entry->alias_of && !stays_alias(entry) ? (sd_text){0} : entry->key;
    return SD_OK;
}

/* Lets _metadata and the names of tied weights follow. by_key then has the old keys. */
static sd_status follow_keys(sd_weights *w, sd_edit *edit, sd_error *err)
{
    sd_map_free(&w->by_key);
    w->by_key = (sd_map){0};
    for (size_t i = 0; i < w->all.count; i++) {
        sd_text old = w->all.items[i]->old_key;
        if (old.data && !sd_map_put(&w->by_key, old, i))
            return sd_fail_memory(err);
    }
    sd_renamer renamer = {find_new_key, .context = w, .modules = SD_MODULES_FOLLOW_KEYS};
    return sd_rekey_around(edit, w->container->node, w->container->path, &renamer, err);
}

/* A Parameter stays one, and a subclass keeps its attributes. */
static sd_node *make_value(sd_weights *w, sd_edit *edit, const sd_named *entry)
{
    if (!entry->how)
        return entry->value;
    edit->converts = true;
    const sd_tensor *old = entry->value ? sd_node_tensor(sd_numbers_of(entry->value)) : NULL;
    sd_tensor *tensor = sd_pool_view(&w->pool, sd_pool_compact(&w->pool, entry->tensor));
    if (!tensor)
        return NULL;
    tensor->requires_grad = old && old->requires_grad;
    sd_node *plain = sd_make_tensor(edit->checkpoint, tensor);
    return plain && old ? sd_rewrap(edit->checkpoint, entry->value, plain) : plain;
}

static sd_status add_entry(sd_weights *w, sd_edit *edit, sd_node *entries, const sd_named *entry,
                           sd_error *err)
{
    sd_graph *graph = &edit->checkpoint->graph;
    bool is_gone = !entry->is_fixed && (!entry->key.data || stays_alias(entry));
    if (entry->key_node && (is_gone || entry->how) && !sd_edit_releases(edit, entry->value))
        return sd_fail_memory(err);
    if (is_gone)
        return SD_OK;
    sd_node *key = entry->is_fixed   ? entry->key_node
                   : entry->key_node ? sd_make_renamed_key(graph, entry->key_node, entry->key)
                                     : sd_make_text(graph, SD_NODE_STRING, entry->key);
    return sd_append_entry(graph, entries, key, make_value(w, edit, entry)) ? SD_OK
                                                                            : sd_fail_memory(err);
}

static sd_status log_entries(sd_weights *w, sd_edit *edit, sd_error *err)
{
    const sd_path *path = w->container->path;
    sd_status status = SD_OK;
    for (const sd_named *e = NULL; status == SD_OK && (e = sd_weights_next(w, e));) {
        if (e->key_node && !e->how && !sd_text_equal(e->key, e->old_key))
            status = sd_edit_log(edit, SD_CHANGE_RENAMED, path, e->old_key, e->key, err);
    }
    for (const sd_named *e = NULL; status == SD_OK && (e = sd_weights_next(w, e));) {
        if (!stays_alias(e) && (e->how || e->alias_of))
            status = sd_edit_log(edit, e->is_lossy ? SD_CHANGE_COMPUTED : SD_CHANGE_REARRANGED,
                                 path, e->key, sd_text_of(e->how ? e->how : "copy"), err);
    }
    return status;
}

static sd_status draft(sd_weights *w, sd_edit *edit, sd_error *err)
{
    sd_node *dict = w->container->node;
    if (dict->role == SD_ROLE_MODULE)
        return sd_fail_with(err, SD_CAUSE_WHOLE_MODEL,
                            "%s: %s is a whole model, and not a state dict", w->checkpoint->name,
                            sd_label(w->container->path).text);
    sd_node *copy = NULL;
    sd_status status = log_entries(w, edit, err);
    if (status == SD_OK)
        status = follow_keys(w, edit, err);
    if (status == SD_OK)
        status = sd_edit_draft(&copy, edit, sd_entries(dict) ? dict : sd_view(dict),
                               w->container->path, err);
    if (!copy)
        return status;
    sd_entries(copy)->count = 0;
    for (const sd_named *entry = w->head.next; entry && status == SD_OK; entry = entry->next)
        status = add_entry(w, edit, sd_entries(copy), entry, err);
    return status == SD_OK ? sd_recognize(edit->checkpoint, NULL, err) : status;
}

sd_status sd_weights_close(sd_weights *w, sd_edit *edit, sd_status status, sd_error *err)
{
    if (status == SD_OK && w->changed && !w->out_of_memory)
        status = draft(w, edit, err);
    return sd_weights_free(w, status, err);
}
