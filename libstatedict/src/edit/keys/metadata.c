#include "edit/keys/metadata.h"

/* Module paths are written with their final dot here, and the root's is empty. */
typedef struct module {
    bool survives;     /* a key below it stays */
    bool has_children; /* with keys */
    sd_text new_home;  /* of its own tensors; NULL data if none stays */
} module;

typedef struct follower {
    const sd_renamer *rules;
    sd_map old_paths; /* of modules with keys below them, to an index in modules */
    sd_map new_paths;
    SD_VECTOR(module) modules;
    bool moved; /* any module */
} follower;

/* The module that holds a key or another module. */
static sd_text owner_of(sd_text name)
{
    const char *dot = name.size > 1 ? memrchr(name.data, '.', name.size - 1) : NULL;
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

static sd_status follow(void *context, sd_arena *arena, sd_text *path, sd_error *err)
{
    follower *f = context;
    const module *m = find_module(f, *path);
    sd_text old = *path;
    sd_text by_rule = *path;
    sd_status status = f->rules->rename(f->rules->context, arena, &by_rule, err);
    if (status != SD_OK)
        return status;
    if (by_rule.size > 0 && !sd_text_ends(by_rule, "."))
        by_rule = *path;
    bool is_moved_leaf = m && m->new_home.data && !m->has_children;
    if (!survives(f, *path))
        path->data = NULL;
    else if (!m || (!is_moved_leaf && holds_new_keys(f, by_rule)))
        *path = by_rule;
    else if (is_moved_leaf || (old.size > 0 && !holds_new_keys(f, *path)))
        *path = m->new_home;
    f->moved |= path->data && !sd_text_equal(*path, old);
    return SD_OK;
}

sd_status sd_rename_metadata(sd_edit *edit, sd_node *dict, const sd_path *path,
                             const sd_text *new_names, const sd_renamer *rules, sd_error *err)
{
    if (!sd_metadata_of(dict))
        return SD_OK;
    const sd_node *entries = sd_entries(dict);
    follower f = {.rules = rules};
    bool ok = true;
    for (size_t i = 0; i < entries->count / 2 && ok; i++) {
        const sd_node *key = entries->items[2 * i];
        ok = !sd_is_string(key) || (note_old_key(&f, key->text, new_names[i]) &&
                                    (!new_names[i].data || note_new_key(&f, new_names[i])));
    }
    sd_status status = ok ? sd_rekey_metadata(edit, dict, path, &(sd_renamer){follow, &f}, err)
                          : sd_fail_memory(err);
    if (status == SD_OK && f.moved)
        status = sd_add_wrapper_metadata(edit, dict, path, err);
    sd_map_free(&f.old_paths);
    sd_map_free(&f.new_paths);
    free(f.modules.items);
    return status;
}
