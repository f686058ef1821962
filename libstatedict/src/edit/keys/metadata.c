/* Makes _metadata follow renamed keys. A rule is written for keys, and may not match a module's
 * path at all, so there the keys below a module decide where it went. */
#include "edit/keys/rekeying.h"

/* Module paths are written with their final dot here, and the root's is empty. */
typedef struct module {
    bool survives;     /* a key below it stays */
    bool has_children; /* with keys */
    sd_text new_home;  /* of its own tensors; NULL data if none stays */
} module;

typedef struct follower {
    const sd_rekeying *keys;
    sd_map old_paths; /* of modules with keys below them, to an index in modules */
    sd_map new_paths;
    SD_VECTOR(module) modules;
    sd_node old;    /* the entries of _metadata as they were */
    sd_text *names; /* by entry, without the final dot */
    bool changes;
    bool moved; /* any module, as opposed to being dropped */
} follower;

/* The module that holds a key or another module. */
static sd_text owner_of(sd_text name)
{
    const char *dot = name.size > 1 ? sd_text_last((sd_text){name.data, name.size - 1}, '.') : NULL;
    return (sd_text){name.data, dot ? (size_t)(dot - name.data) + 1 : 0};
}

static bool note_old_key(follower *f, sd_text key, sd_text new_name)
{
    sd_text path = owner_of(key);
    for (bool own = true;; own = false, path = owner_of(path)) {
        const size_t *index = sd_map_put(&f->old_paths, path, f->modules.count);
        bool known = index && *index < f->modules.count;
        if (!index || (!known && !SD_PUSH(&f->modules, (module){0})))
            return false;
        module *m = &f->modules.items[*index];
        bool owners_know = known && (m->survives || !new_name.data);
        m->survives |= new_name.data != NULL;
        m->has_children |= !own;
        if (own && new_name.data && (!m->new_home.data || sd_text_equal(owner_of(new_name), path)))
            m->new_home = owner_of(new_name);
        if (owners_know || path.size == 0)
            return true;
    }
}

static bool note_new_key(follower *f, sd_text key)
{
    for (sd_text path = owner_of(key); sd_map_get(&f->new_paths, path) == SD_ABSENT;
         path = owner_of(path)) {
        if (!sd_map_put(&f->new_paths, path, 0))
            return false;
    }
    return true;
}

static const module *find_module(const follower *f, sd_text path)
{
    size_t index = sd_map_get(&f->old_paths, path);
    return index < f->modules.count ? &f->modules.items[index] : NULL;
}

static bool holds_new_keys(const follower *f, sd_text path)
{
    return sd_map_get(&f->new_paths, path) != SD_ABSENT;
}

/* A module without tensors, such as a ReLU, stays if the nearest one around it does. */
static bool survives(const follower *f, sd_text path)
{
    while (path.size > 0 && !find_module(f, path))
        path = owner_of(path);
    return path.size == 0 || find_module(f, path)->survives;
}

static sd_text follow_keys(const follower *f, sd_text path, sd_text by_rule)
{
    const module *m = find_module(f, path);
    if (by_rule.size > 0 && !sd_text_ends(by_rule, "."))
        by_rule = path;
    bool is_moved_leaf = m && m->new_home.data && !m->has_children;
    if (!survives(f, path))
        return (sd_text){0};
    if (!m || (!is_moved_leaf && holds_new_keys(f, by_rule)))
        return by_rule;
    return is_moved_leaf || (path.size > 0 && !holds_new_keys(f, path)) ? m->new_home : path;
}

static sd_status find_name(follower *f, sd_text old, sd_text *name, sd_error *err)
{
    const sd_renamer *renamer = f->keys->renamer;
    sd_arena *arena = &f->keys->edit->scratch;
    sd_text path =
        old.size ? (sd_text){sd_arena_join(arena, old, sd_text_of(".")), old.size + 1} : old;
    if (!path.data)
        return sd_fail_memory(err);
    *name = path;
    sd_status status =
        renamer->module ? renamer->module(renamer->context, arena, name, err) : SD_OK;
    if (status != SD_OK)
        return status;
    if (renamer->modules >= SD_MODULES_FOLLOW_KEYS)
        *name = follow_keys(f, path, *name);
    name->size -= name->data && sd_text_ends(*name, ".");
    f->moved |= name->data && !sd_text_equal(*name, old);
    f->changes |= f->moved || !name->data;
    return SD_OK;
}

/* A layer that still has keys gets a second entry, under the module that the moved key is now in.
 */
static bool add_copy(follower *f, sd_text key, sd_text name)
{
    sd_text from = owner_of(key);
    sd_text to = owner_of(name);
    const module *m = find_module(f, from);
    if (from.size == 0 || to.size == 0 || m->has_children || find_module(f, to))
        return true;
    for (size_t i = 0; i < f->old.count / 2; i++) {
        sd_node *const *entry = f->old.items + 2 * i;
        if (!sd_is_string(entry[0]) ||
            !sd_text_equal(entry[0]->text, (sd_text){from.data, from.size - 1}))
            continue;
        sd_node **items =
            sd_arena_alloc(&f->keys->edit->scratch, (f->old.count + 2) * sizeof(sd_node *));
        if (!items)
            return false;
        memcpy(items, f->old.items, f->old.count * sizeof(sd_node *));
        memcpy(items + f->old.count, entry, 2 * sizeof(sd_node *));
        f->names[f->old.count / 2] = (sd_text){to.data, to.size - 1};
        f->old.items = items;
        f->old.count += 2;
        return f->changes = f->moved = true;
    }
    return true;
}

static sd_status find_names(follower *f, sd_error *err)
{
    const sd_rekeying *r = f->keys;
    bool ok = (f->names = calloc(f->old.count / 2 + 1, sizeof *f->names)) != NULL;
    for (size_t i = 0; r->renamer->modules >= SD_MODULES_FOLLOW_KEYS && i < r->old.count / 2 && ok;
         i++) {
        const sd_node *key = r->old.items[2 * i];
        sd_text name = r->names[i];
        ok = !sd_is_string(key) ||
             (note_old_key(f, key->text, name) && (!name.data || note_new_key(f, name)));
    }
    sd_status status =
        ok ? sd_spend(&r->edit->budget, sd_weight(&f->old), err) : sd_fail_memory(err);
    for (size_t i = 0; i < f->old.count / 2 && status == SD_OK; i++) {
        if (sd_is_string(f->old.items[2 * i]))
            status = find_name(f, f->old.items[2 * i]->text, &f->names[i], err);
    }
    for (size_t i = 0; r->renamer->modules == SD_MODULES_FOLLOW_ONE_KEY && i < r->old.count / 2;
         i++) {
        sd_text key = r->old.items[2 * i]->text;
        if (status == SD_OK && !sd_text_equal(key, r->names[i]))
            return add_copy(f, key, r->names[i]) ? SD_OK : sd_fail_memory(err);
    }
    return status;
}

/* Lends the entries of the dict's new _metadata. */
static sd_status draft_metadata(sd_node **entries, const sd_rekeying *r, sd_error *err)
{
    sd_graph *graph = &r->edit->checkpoint->graph;
    sd_node *draft;
    sd_status status = sd_edit_draft(&draft, r->edit, r->dict, r->path, err);
    if (status != SD_OK)
        return status;
    /* Copies of a state dict often share one _metadata, so this use gets its own. */
    if (!r->edit->is_direct) {
        sd_node *state = sd_make_copy(graph, draft->object->state);
        sd_node *metadata = sd_make_copy(graph, sd_attribute(draft, "_metadata"));
        if (!state || !metadata)
            return sd_fail_memory(err);
        *sd_entry_slot(state, "_metadata") = metadata;
        draft->object->state = state;
    }
    *entries = sd_entries(sd_attribute(draft, "_metadata"));
    return sd_edit_log(r->edit, SD_CHANGE_METADATA, r->path, sd_text_of(""), sd_text_of(""), err);
}

/* Adds the modules around this one that are not known. */
static bool add_wrappers(sd_graph *graph, sd_node *entries, sd_map *known, sd_text path)
{
    enum { DEEPEST = 64 };
    bool ok = true;
    for (size_t end = 0, depth = 0; end < path.size && depth < DEEPEST && ok; end++) {
        if (end > 0 && path.data[end] != '.')
            continue;
        depth++;
        sd_text wrapper = {path.data, end};
        if (sd_map_get(known, wrapper) != SD_ABSENT)
            continue;
        sd_node *version[] = {sd_make_string(graph, "version"), sd_make_int(graph, 1)};
        ok = sd_map_put(known, wrapper, 0) &&
             sd_append_entry(graph, entries, sd_make_text(graph, SD_NODE_STRING, wrapper),
                             sd_make_items(graph, SD_NODE_DICT, version, 2));
    }
    return ok;
}

/* Of modules that get one name, the first gives the position and the innermost the value. */
static bool fill_metadata(const follower *f, sd_node *entries, bool adds_wrappers)
{
    sd_graph *graph = &f->keys->edit->checkpoint->graph;
    sd_node *const *old = f->old.items;
    size_t count = f->old.count / 2;
    sd_map innermost = {0};
    bool ok = true;
    for (size_t i = 0; i < count && ok; i++) {
        size_t *found = f->names[i].data ? sd_map_put(&innermost, f->names[i], i) : NULL;
        ok = found || !f->names[i].data;
        if (found && (f->keys->renamer->modules == SD_MODULES_FOLLOW_ONE_KEY
                          ? sd_text_equal(old[2 * i]->text, f->names[i])
                          : old[2 * i]->text.size > old[2 * *found]->text.size))
            *found = i;
    }
    entries->count = 0;
    for (size_t i = 0; i < count && ok; i++) {
        sd_text name = f->names[i];
        size_t *found = name.data ? sd_map_put(&innermost, name, i) : NULL;
        ok = sd_is_string(old[2 * i]) ? found || !name.data
                                      : sd_append(graph, entries, old + 2 * i, 2);
        if (!found || *found == count)
            continue;
        sd_node *value = old[2 * *found + 1];
        *found = count; /* it is written */
        ok = (!adds_wrappers || add_wrappers(graph, entries, &innermost, name)) &&
             sd_append_entry(graph, entries, sd_make_renamed_key(graph, old[2 * i], name), value);
    }
    sd_map_free(&innermost);
    return ok;
}

sd_status sd_rekey_metadata(const sd_rekeying *r, sd_error *err)
{
    const sd_node *metadata = sd_entries(sd_attribute(r->dict, "_metadata"));
    sd_module_rule rule = r->renamer->modules;
    if (!metadata || (rule >= SD_MODULES_FOLLOW_KEYS && !r->changes))
        return SD_OK;
    follower f = {.keys = r};
    sd_node *entries = NULL;
    sd_status status =
        sd_edit_snapshot(&f.old, r->edit, metadata) ? find_names(&f, err) : sd_fail_memory(err);
    if (status == SD_OK && f.changes)
        status = draft_metadata(&entries, r, err);
    if (status == SD_OK && entries &&
        !fill_metadata(&f, entries, f.moved && rule != SD_MODULES_SHORTEN))
        status = sd_fail_memory(err);
    sd_map_free(&f.old_paths);
    sd_map_free(&f.new_paths);
    free(f.modules.items);
    free(f.names);
    return status;
}
