#include "edit/keys/rekey.h"

#include "compare/pair/diff.h"
#include "edit/account.h"
#include "edit/keys/rekeying.h"

/* Python 2's str stays one, as far as torch.load(weights_only=True) knows its opcode. */
sd_node *sd_make_renamed_key(sd_graph *graph, const sd_node *old, sd_text name)
{
    if (sd_text_equal(old->text, name))
        return (sd_node *)old;
    bool stays_old =
        old->kind == SD_NODE_OLD_STRING && (name.size <= UINT8_MAX || !sd_utf8_valid(name));
    sd_node_kind kind = stays_old ? SD_NODE_OLD_STRING : SD_NODE_STRING;
    /* Without its prefix, a key is the end of the old text. */
    bool is_end =
        name.size < old->text.size && name.data == old->text.data + old->text.size - name.size;
    return is_end ? sd_adopt_text(graph, kind, name.data, name.size)
                  : sd_make_text(graph, kind, name);
}

static sd_status merge(sd_rekeying *r, size_t first, size_t second, sd_error *err)
{
    sd_node *const *a = &r->old.items[2 * first];
    sd_node *const *b = &r->old.items[2 * second];
    bool same;
    sd_status status =
        sd_same_values(&same, &r->edit->containers, &r->edit->budget, a[1], b[1], err);
    if (status != SD_OK)
        return status;
    if (same && !sd_edit_releases(r->edit, b[1]))
        return sd_fail_memory(err);
    if (same)
        return sd_edit_log(r->edit, SD_CHANGE_MERGED, r->path, b[0]->text, a[0]->text, err);
    sd_text name = r->names[first];
    sd_error_fill(err, SD_ERR_CONFLICT,
                  "%s: '%s' and '%s'%s%s would both become '%.*s', but their values differ",
                  r->edit->checkpoint->name, a[0]->text.data, b[0]->text.data,
                  r->path ? " in " : "", r->path ? sd_label(r->path).text : "", (int)name.size,
                  name.data);
    sd_advise(err, "Nothing was changed. Rename or drop one of the two first.");
    return SD_ERR_CONFLICT;
}

static sd_status add_entry(sd_rekeying *r, sd_map *first_with_name, sd_node *entries, size_t index,
                           sd_error *err)
{
    sd_graph *graph = &r->edit->checkpoint->graph;
    sd_node *old_key = r->old.items[2 * index];
    sd_node *key = old_key;
    if (sd_is_string(old_key)) {
        sd_text name = r->names[index];
        if (!name.data && !sd_edit_releases(r->edit, r->old.items[2 * index + 1]))
            return sd_fail_memory(err);
        if (!name.data)
            return sd_edit_log(r->edit, SD_CHANGE_DROPPED, r->path, old_key->text, sd_text_of(""),
                               err);
        if (index + SD_MAP_LOOKAHEAD < r->old.count / 2)
            sd_map_expect(first_with_name, r->names[index + SD_MAP_LOOKAHEAD]);
        const size_t *first = sd_map_put(first_with_name, name, index);
        if (first && *first != index)
            return merge(r, *first, index, err);
        key = first ? sd_make_renamed_key(graph, old_key, name) : NULL;
    }
    if (!key || !sd_append_entry(graph, entries, key, r->old.items[2 * index + 1]))
        return sd_fail_memory(err);
    return key == old_key ? SD_OK : sd_edit_log_rename(r->edit, r->path, old_key, key, err);
}

static sd_status rename_entries(sd_rekeying *r, sd_error *err)
{
    sd_node *draft = NULL;
    sd_map first_with_name = {0};
    sd_changes *changes = r->edit->options.changes;
    sd_status status =
        (!changes || SD_RESERVE(&changes->list, changes->list.count + r->old.count / 2)) &&
                sd_map_reserve(&first_with_name, r->old.count / 2)
            ? sd_edit_draft(&draft, r->edit, r->dict, r->path, err)
            : sd_fail_memory(err);
    if (draft)
        sd_entries(draft)->count = 0;
    for (size_t i = 0; draft && i < r->old.count / 2 && status == SD_OK; i++)
        status = add_entry(r, &first_with_name, sd_entries(draft), i, err);
    sd_map_free(&first_with_name);
    return status;
}

static sd_status find_names(sd_rekeying *r, sd_error *err)
{
    sd_status status = sd_spend(&r->edit->budget, sd_weight(&r->old), err);
    for (size_t i = 0; i < r->old.count / 2 && status == SD_OK; i++) {
        const sd_node *key = r->old.items[2 * i];
        if (!sd_is_string(key))
            continue;
        r->names[i] = key->text;
        if (r->renamer->model &&
            !sd_is_model_entry(r->renamer->model, key, r->old.items[2 * i + 1]))
            continue;
        status = r->renamer->key(r->renamer->context, &r->edit->scratch, &r->names[i], err);
        r->changes |= !r->names[i].data || !sd_text_equal(r->names[i], key->text);
    }
    return status;
}

static sd_status rekey(sd_edit *edit, sd_node *dict, const sd_path *path, const sd_renamer *renamer,
                       bool with_entries, sd_error *err)
{
    bool is_model = dict->role == SD_ROLE_MODULE;
    sd_rekeying r = {edit, !is_model && sd_entries(dict) ? dict : sd_view(dict), path, renamer,
                     .changes = false};
    bool ok = sd_edit_snapshot(&r.old, edit, sd_entries(r.dict));
    r.names = ok ? calloc(r.old.count / 2 + 1, sizeof *r.names) : NULL;
    sd_status status = r.names ? find_names(&r, err) : sd_fail_memory(err);
    if (status == SD_OK && r.changes && is_model)
        status = sd_fail_with(err, SD_CAUSE_WHOLE_MODEL,
                              "%s: %s is a whole model, whose class fixes its keys",
                              edit->checkpoint->name, sd_label(path).text);
    if (status == SD_OK && r.changes && with_entries)
        status = rename_entries(&r, err);
    if (status == SD_OK)
        status = sd_rekey_tied_names(&r, err);
    if (status == SD_OK)
        status = sd_rekey_metadata(&r, err);
    free(r.names);
    return status;
}

sd_status sd_rekey(sd_edit *edit, sd_node *dict, const sd_path *path, const sd_renamer *renamer,
                   sd_error *err)
{
    return rekey(edit, dict, path, renamer, true, err);
}

sd_status sd_rekey_around(sd_edit *edit, sd_node *dict, const sd_path *path,
                          const sd_renamer *renamer, sd_error *err)
{
    return rekey(edit, dict, path, renamer, false, err);
}

/* Sets *names to a new list if any name in it changes. */
static sd_status rename_names(sd_edit *edit, sd_node **names, const sd_path *path,
                              const sd_renamer *renamer, sd_error *err)
{
    sd_graph *graph = &edit->checkpoint->graph;
    const sd_node *old = *names;
    sd_status status = SD_OK;
    for (size_t i = 0; i < old->count && status == SD_OK; i++) {
        status = sd_spend(&edit->budget, sd_weight(old->items[i]), err);
        if (status != SD_OK || !sd_is_string(old->items[i]))
            continue;
        sd_text name = old->items[i]->text;
        status = renamer->key(renamer->context, &edit->scratch, &name, err);
        if (status != SD_OK || !name.data || sd_text_equal(name, old->items[i]->text))
            continue;
        if (*names == old)
            *names = sd_make_copy(graph, old);
        sd_node *renamed = sd_make_renamed_key(graph, old->items[i], name);
        if (!*names || !renamed)
            return sd_fail_memory(err);
        (*names)->items[i] = renamed;
        status = sd_edit_log(edit, SD_CHANGE_RENAMED_NAME, path, old->items[i]->text, name, err);
    }
    return status;
}

sd_status sd_rekey_parameter_names(sd_edit *edit, sd_node *dict, const sd_path *path,
                                   const sd_renamer *renamer, sd_error *err)
{
    /* "params" holds names where torch.distributed made the optimizer's state dict. */
    static const char *const keys[] = {"param_names", "params"};
    bool is_group = sd_entry_value(dict, "params") &&
                    (sd_entry_value(dict, "lr") || sd_entry_value(dict, "param_names"));
    sd_status status = SD_OK;
    for (size_t i = 0; is_group && i < SD_COUNT_OF(keys) && status == SD_OK; i++) {
        sd_node *names = sd_entry_value(dict, keys[i]);
        if (!sd_is_sequence(names))
            continue;
        sd_node *draft = NULL;
        status = rename_names(edit, &names, path, renamer, err);
        if (status == SD_OK && names != sd_entry_value(dict, keys[i]))
            status = sd_edit_draft(&draft, edit, dict, path, err);
        sd_node **slot = sd_entry_slot(draft, keys[i]);
        if (slot)
            *slot = names;
    }
    return status;
}
