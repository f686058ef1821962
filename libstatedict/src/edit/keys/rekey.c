#include "edit/keys/rekey.h"

#include "compare/pair/diff.h"

/* Python 2's str stays one, as far as torch.load(weights_only=True) knows its opcode. */
static sd_node *make_key(sd_graph *graph, const sd_node *old, sd_text name)
{
    if (sd_text_equal(old->text, name))
        return (sd_node *)old;
    bool stays_old =
        old->kind == SD_NODE_OLD_STRING && (name.size <= UINT8_MAX || !sd_utf8_valid(name));
    return sd_make_text(graph, stays_old ? SD_NODE_OLD_STRING : SD_NODE_STRING, name);
}

typedef struct rekeying {
    sd_edit *edit;
    const sd_path *path;
    const sd_node *old; /* the dict node */
    sd_text *names;     /* by entry */
    bool changes;
    sd_map first_with_name;
} rekeying;

static sd_status rename_module_path(const sd_renamer *renamer, sd_arena *arena, sd_text *name,
                                    sd_error *err)
{
    if (name->size > 0)
        *name = (sd_text){sd_arena_join(arena, *name, sd_text_of(".")), name->size + 1};
    sd_status status =
        name->data ? renamer->rename(renamer->context, arena, name, err) : sd_fail_memory(err);
    if (status == SD_OK && name->data)
        name->size -= sd_text_ends(*name, ".");
    return status;
}

static sd_status find_names(rekeying *r, const sd_renamer *renamer, bool module_paths,
                            sd_error *err)
{
    if (sd_spend(&r->edit->budget, sd_weight(r->old), err) != SD_OK)
        return SD_ERR_LIMIT;
    size_t count = r->old->count / 2;
    r->names = calloc(count + 1, sizeof *r->names);
    sd_status status =
        r->names && sd_map_reserve(&r->first_with_name, count) ? SD_OK : sd_fail_memory(err);
    for (size_t i = 0; i < count && status == SD_OK; i++) {
        const sd_node *key = r->old->items[2 * i];
        sd_text *name = &r->names[i];
        if (!sd_is_string(key))
            continue;
        *name = key->text;
        status = module_paths ? rename_module_path(renamer, &r->edit->scratch, name, err)
                              : renamer->rename(renamer->context, &r->edit->scratch, name, err);
        r->changes |= !name->data || !sd_text_equal(*name, key->text);
    }
    return status;
}

static void end_rekeying(rekeying *r)
{
    free(r->names);
    sd_map_free(&r->first_with_name);
}

static sd_status merge(rekeying *r, size_t first, size_t second, sd_error *err)
{
    sd_node *const *a = &r->old->items[2 * first];
    sd_node *const *b = &r->old->items[2 * second];
    bool same;
    sd_status status =
        sd_same_values(&same, &r->edit->containers, &r->edit->budget, a[1], b[1], err);
    if (status != SD_OK)
        return status;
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

static sd_status add_entry(rekeying *r, sd_node *entries, size_t index, sd_error *err)
{
    sd_graph *graph = &r->edit->checkpoint->graph;
    sd_node *old_key = r->old->items[2 * index];
    sd_node *key = old_key;
    if (sd_is_string(old_key)) {
        sd_text name = r->names[index];
        if (!name.data)
            return sd_edit_log(r->edit, SD_CHANGE_DROPPED, r->path, old_key->text, sd_text_of(""),
                               err);
        if (index + SD_MAP_LOOKAHEAD < r->old->count / 2)
            sd_map_expect(&r->first_with_name, r->names[index + SD_MAP_LOOKAHEAD]);
        const size_t *first = sd_map_put(&r->first_with_name, name, index);
        if (first && *first != index)
            return merge(r, *first, index, err);
        key = first ? make_key(graph, old_key, name) : NULL;
    }
    if (!key || !sd_append_entry(graph, entries, key, r->old->items[2 * index + 1]))
        return sd_fail_memory(err);
    return key == old_key
               ? SD_OK
               : sd_edit_log(r->edit, SD_CHANGE_RENAMED, r->path, old_key->text, key->text, err);
}

sd_status sd_rekey_entries(sd_edit *edit, sd_node *dict, const sd_path *path,
                           const sd_renamer *renamer, sd_error *err)
{
    rekeying r = {.edit = edit, .path = path, .old = sd_entries(dict)};
    sd_node *draft = NULL;
    sd_status status = find_names(&r, renamer, false, err);
    if (status == SD_OK && r.changes)
        status = sd_edit_draft(&draft, edit, dict, path, err);
    if (draft)
        sd_entries(draft)->count = 0;
    for (size_t i = 0; draft && i < r.old->count / 2 && status == SD_OK; i++)
        status = add_entry(&r, sd_entries(draft), i, err);
    end_rekeying(&r);
    return status;
}

/* Lends the entries of a new _metadata for dict, which starts as a copy of the latest one. */
static sd_status draft_metadata(sd_node **entries, sd_edit *edit, sd_node *dict,
                                const sd_path *path, sd_error *err)
{
    sd_graph *graph = &edit->checkpoint->graph;
    sd_node *draft;
    sd_status status = sd_edit_draft(&draft, edit, dict, path, err);
    if (status != SD_OK)
        return status;
    /* Copies of a state dict often share one _metadata, so this use gets its own. */
    sd_node *state = sd_make_copy(graph, draft->object->state);
    sd_node *metadata = sd_make_copy(graph, sd_attribute(draft, "_metadata"));
    if (!state || !metadata)
        return sd_fail_memory(err);
    *sd_entry_slot(state, "_metadata") = metadata;
    draft->object->state = state;
    *entries = sd_entries(metadata);
    return SD_OK;
}

static bool add_wrappers(sd_graph *graph, sd_node *entries, sd_map *known, sd_text module)
{
    enum { DEEPEST = 64 };
    bool ok = true;
    for (size_t end = 0, depth = 0; end < module.size && depth < DEEPEST && ok; end++) {
        if (end > 0 && module.data[end] != '.')
            continue;
        depth++;
        sd_text wrapper = {module.data, end};
        if (sd_map_get(known, wrapper) != SD_ABSENT)
            continue;
        sd_node *version[] = {sd_make_string(graph, "version"), sd_make_int(graph, 1)};
        ok = sd_map_put(known, wrapper, 0) &&
             sd_append_entry(graph, entries, sd_make_text(graph, SD_NODE_STRING, wrapper),
                             sd_make_items(graph, SD_NODE_DICT, version, 2));
    }
    return ok;
}

sd_status sd_add_wrapper_metadata(sd_edit *edit, sd_node *dict, const sd_path *path, sd_error *err)
{
    sd_graph *graph = &edit->checkpoint->graph;
    sd_node *entries;
    sd_status status = draft_metadata(&entries, edit, dict, path, err);
    if (status != SD_OK)
        return status;
    const sd_node *old = sd_make_copy(graph, entries);
    sd_map known = {0};
    bool ok = old != NULL;
    for (size_t i = 0; ok && i < old->count; i += 2)
        ok = !sd_is_string(old->items[i]) || sd_map_put(&known, old->items[i]->text, 0);
    entries->count = 0;
    for (size_t i = 0; ok && i < old->count; i += 2)
        ok = (!sd_is_string(old->items[i]) ||
              add_wrappers(graph, entries, &known, old->items[i]->text)) &&
             sd_append(graph, entries, old->items + i, 2);
    sd_map_free(&known);
    return ok ? SD_OK : sd_fail_memory(err);
}

static bool add_module(rekeying *r, sd_node *entries, size_t *depths, size_t index)
{
    sd_graph *graph = &r->edit->checkpoint->graph;
    sd_node *const *old = &r->old->items[2 * index];
    if (!sd_is_string(old[0]))
        return sd_append(graph, entries, old, 2);
    if (!r->names[index].data)
        return true;
    size_t end = entries->count / 2;
    const size_t *place = sd_map_put(&r->first_with_name, r->names[index], end);
    if (!place ||
        (*place == end &&
         !sd_append_entry(graph, entries, make_key(graph, old[0], r->names[index]), old[1])))
        return false;
    if (old[0]->text.size > depths[*place]) {
        depths[*place] = old[0]->text.size;
        entries->items[2 * *place + 1] = old[1];
    }
    return true;
}

sd_status sd_rekey_metadata(sd_edit *edit, sd_node *dict, const sd_path *path,
                            const sd_renamer *renamer, sd_error *err)
{
    rekeying r = {.edit = edit, .path = path, .old = sd_entries(sd_attribute(dict, "_metadata"))};
    if (!r.old)
        return SD_OK;
    sd_node *entries = NULL;
    size_t *depths = calloc(r.old->count / 2 + 1, sizeof *depths);
    sd_status status = depths ? find_names(&r, renamer, true, err) : sd_fail_memory(err);
    if (status == SD_OK && r.changes)
        status = draft_metadata(&entries, edit, dict, path, err);
    if (entries) {
        entries->count = 0;
        status = sd_edit_log(edit, SD_CHANGE_METADATA, path, sd_text_of(""), sd_text_of(""), err);
    }
    for (size_t i = 0; entries && i < r.old->count / 2 && status == SD_OK; i++)
        status = add_module(&r, entries, depths, i) ? SD_OK : sd_fail_memory(err);
    free(depths);
    end_rekeying(&r);
    return status;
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
        status = renamer->rename(renamer->context, &edit->scratch, &name, err);
        if (status != SD_OK || !name.data || sd_text_equal(name, old->items[i]->text))
            continue;
        if (*names == old)
            *names = sd_make_copy(graph, old);
        sd_node *renamed = make_key(graph, old->items[i], name);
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
