/* An sd_dict is a checkpoint of its own whose root is one OrderedDict, plus an index of its keys.
 */
#include "edit/keys/rekey.h"
#include "formats/shared/json.h"
#include "view/import.h"
#include "view/model.h"
#include "view/view.h"

#include <statedict/rename.h>

struct sd_dict {
    sd_checkpoint *checkpoint;
    sd_map index; /* key to position */
};

static sd_node *entries_of(const sd_dict *dict)
{
    return sd_entries(dict->checkpoint->root);
}

/* Its notes are the names of tied weights alone, and a change of keys can make one untrue. */
static void drop_untrue_ties(sd_dict *dict)
{
    sd_node *notes = dict->checkpoint->notes;
    uint32_t kept = 0;
    for (uint32_t i = 0; notes && i < notes->count; i += 2) {
        if (!sd_is_tie(&dict->index, notes->items + i))
            continue;
        notes->items[kept++] = notes->items[i];
        notes->items[kept++] = notes->items[i + 1];
    }
    if (kept > 0)
        notes->count = kept;
    else
        dict->checkpoint->notes = NULL;
}

static sd_status reindex(sd_dict *dict, sd_status status, sd_error *err)
{
    const sd_node *entries = entries_of(dict);
    sd_map_free(&dict->index);
    bool ok = sd_map_reserve(&dict->index, entries->count / 2);
    for (size_t i = 0; i < entries->count / 2 && ok; i++) {
        if (i + SD_MAP_LOOKAHEAD < entries->count / 2)
            sd_map_expect(&dict->index, entries->items[2 * (i + SD_MAP_LOOKAHEAD)]->text);
        ok = sd_map_put(&dict->index, entries->items[2 * i]->text, i) != NULL;
    }
    drop_untrue_ties(dict);
    return ok ? status : sd_fail_memory(err);
}

static sd_status keep_if_made(sd_dict **out, sd_status status)
{
    if (status != SD_OK) {
        sd_dict_free(*out);
        *out = NULL;
    }
    return status;
}

static sd_status create(sd_dict **out, const char *name, const sd_open_options *options,
                        sd_error *err)
{
    *out = calloc(1, sizeof **out);
    sd_status status =
        *out ? sd_checkpoint_create(&(*out)->checkpoint, name, options, err) : sd_fail_memory(err);
    if (status != SD_OK)
        return status;
    (*out)->checkpoint->root = sd_make_ordered_dict((*out)->checkpoint);
    return (*out)->checkpoint->root ? SD_OK : sd_fail_memory(err);
}

sd_status sd_dict_new(sd_dict **out, sd_error *err)
{
    return keep_if_made(out, create(out, "dictionary", NULL, err));
}

/* The weights that the state dict lacks would be lost to whoever saves the dictionary. */
static bool note_missing_weights(sd_checkpoint *own, const sd_containers *containers,
                                 const sd_model *model)
{
    const char *reason = containers->checkpoint->share.unmarked   ? "the shares of other ranks"
                         : sd_has_placeholders(containers, model) ? SD_PLACEHOLDER_REASON
                         : sd_count_hidden_weights(containers, model) > 0
                             ? "packed or frozen weights outside the state dict"
                             : NULL;
    return !reason ||
           sd_add_dropped(own, (sd_dropped){.omission = {.reason = reason, .has_weights = true}});
}

/* A dictionary with copies of a state dict's entries and _metadata, and of the checkpoint's notes.
 */
static sd_status copy_state_dict(sd_dict **out, const sd_checkpoint *from,
                                 const sd_node *state_dict, const sd_node *its_entries,
                                 sd_error *err)
{
    sd_status status = create(out, from->name, &from->options, err);
    if (status != SD_OK)
        return status;
    sd_checkpoint *own = (*out)->checkpoint;
    sd_node *entries;
    sd_node *metadata = NULL;
    status = sd_import(&entries, own, its_entries, err);
    if (status == SD_OK && sd_metadata_of(state_dict))
        status = sd_import(&metadata, own, sd_metadata_of(state_dict), err);
    if (status != SD_OK)
        return status;
    own->root = sd_make_state_dict(own, entries, metadata);
    if (from->notes) {
        json_t *notes = sd_joined_notes(from);
        own->notes = notes ? sd_notes_from_json(&own->graph, notes) : NULL;
        json_decref(notes);
    }
    return own->root && !own->notes == !from->notes ? reindex(*out, SD_OK, err)
                                                    : sd_fail_memory(err);
}

sd_status sd_dict_from_checkpoint(sd_dict **out, const sd_checkpoint *checkpoint,
                                  const char *selection, sd_error *err)
{
    sd_containers containers;
    sd_model model = {0};
    *out = NULL;
    sd_status status = sd_containers_find(&containers, checkpoint, selection, err);
    if (status == SD_OK)
        status = sd_choose_model(&model, &containers, err);
    if (status == SD_OK)
        status = copy_state_dict(out, checkpoint, model.container->node, model.entries, err);
    if (status == SD_OK && !note_missing_weights((*out)->checkpoint, &containers, &model))
        status = sd_fail_memory(err);
    sd_containers_free(&containers);
    return keep_if_made(out, status);
}

sd_status sd_dict_trim(sd_dict *dict, sd_error *err)
{
    const sd_checkpoint *old = dict->checkpoint;
    sd_dict *fresh;
    sd_status status = copy_state_dict(&fresh, old, old->root, entries_of(dict), err);
    /* Their paths would lead into the old graph. */
    for (size_t i = 0; i < old->dropped.count && status == SD_OK; i++) {
        sd_dropped dropped = old->dropped.items[i];
        dropped.omission.path = NULL;
        dropped.omission.reason =
            sd_arena_text(&fresh->checkpoint->graph.arena, sd_text_of(dropped.omission.reason));
        if (!dropped.omission.reason || !sd_add_dropped(fresh->checkpoint, dropped))
            status = sd_fail_memory(err);
    }
    if (status == SD_OK) {
        sd_dict unused = *dict;
        *dict = *fresh;
        *fresh = unused;
    }
    sd_dict_free(fresh);
    return status;
}

sd_status sd_dict_open(sd_dict **out, const char *path, const char *selection,
                       const sd_open_options *options, sd_error *err)
{
    sd_checkpoint *checkpoint;
    *out = NULL;
    sd_status status = sd_checkpoint_open(&checkpoint, path, options, err);
    if (status == SD_OK)
        status = sd_dict_from_checkpoint(out, checkpoint, selection, err);
    sd_checkpoint_free(checkpoint);
    return status;
}

void sd_dict_free(sd_dict *dict)
{
    if (!dict)
        return;
    sd_checkpoint_free(dict->checkpoint);
    sd_map_free(&dict->index);
    free(dict);
}

size_t sd_dict_count(const sd_dict *dict)
{
    return dict ? entries_of(dict)->count / 2 : 0;
}

const char *sd_dict_key(const sd_dict *dict, size_t index)
{
    return index < sd_dict_count(dict) ? entries_of(dict)->items[2 * index]->text.data : NULL;
}

const sd_tensor *sd_dict_tensor(const sd_dict *dict, size_t index)
{
    return index < sd_dict_count(dict) ? sd_node_tensor(entries_of(dict)->items[2 * index + 1])
                                       : NULL;
}

static size_t position_of(const sd_dict *dict, const char *key)
{
    return dict && key ? sd_map_get(&dict->index, sd_text_of(key)) : SD_ABSENT;
}

const sd_tensor *sd_dict_find(const sd_dict *dict, const char *key)
{
    return sd_dict_tensor(dict, position_of(dict, key));
}

/* Makes a key's node, and room for it in the index, so that nothing after it can fail there. */
static sd_status prepare_key(sd_node **node, sd_dict *dict, const char *key, sd_error *err)
{
    if (!key || !sd_utf8_valid(sd_text_of(key)))
        return sd_fail(err, SD_ERR_ARGUMENT, "the key is NULL or not UTF-8");
    *node = sd_make_string(&dict->checkpoint->graph, key);
    return *node && sd_map_reserve(&dict->index, dict->index.count + 1) ? SD_OK
                                                                        : sd_fail_memory(err);
}

sd_status sd_dict_set(sd_dict *dict, const char *key, const sd_tensor *tensor, sd_error *err)
{
    sd_node *name;
    sd_node *value;
    sd_status status = prepare_key(&name, dict, key, err);
    if (status == SD_OK)
        status = sd_import_tensor(&value, dict->checkpoint, tensor, err);
    if (status != SD_OK)
        return status;
    size_t position = position_of(dict, key);
    if (position != SD_ABSENT) {
        entries_of(dict)->items[2 * position + 1] = value;
        return SD_OK;
    }
    if (!sd_append_entry(&dict->checkpoint->graph, entries_of(dict), name, value))
        return sd_fail_memory(err);
    sd_map_put(&dict->index, name->text, sd_dict_count(dict) - 1);
    drop_untrue_ties(dict);
    return SD_OK;
}

static sd_status fail_absent(const sd_dict *dict, const char *key, sd_error *err)
{
    return sd_fail(err, SD_ERR_NOT_FOUND, "%s: there is no key '%s'", dict->checkpoint->name,
                   key ? key : "");
}

sd_status sd_dict_remove(sd_dict *dict, const char *key, sd_error *err)
{
    size_t position = position_of(dict, key);
    if (position == SD_ABSENT)
        return fail_absent(dict, key, err);
    sd_node *entries = entries_of(dict);
    sd_map_remove(&dict->index, sd_text_of(key));
    entries->count -= 2;
    memmove(entries->items + 2 * position, entries->items + 2 * position + 2,
            (entries->count - 2 * position) * sizeof(sd_node *));
    for (size_t i = 0; i < dict->index.count && position < sd_dict_count(dict); i++)
        dict->index.entries[i].value -= dict->index.entries[i].value > position;
    drop_untrue_ties(dict);
    return SD_OK;
}

static sd_status rename_one(void *context, sd_arena *arena, sd_text *name, sd_error *err)
{
    (void)arena, (void)err;
    const sd_text *names = context;
    *name = sd_text_equal(*name, names[0]) ? names[1] : *name;
    return SD_OK;
}

/* A program may rename every key in turn, so this copies nothing that would stay allocated. */
static sd_status rekey(sd_dict *dict, sd_text from, sd_text to, sd_error *err)
{
    sd_edit edit = {dict->checkpoint, .budget = sd_budget_start(dict->checkpoint),
                    .is_direct = true};
    sd_renamer renamer = {rename_one, NULL, (sd_text[]){from, to},
                          .modules = SD_MODULES_FOLLOW_ONE_KEY};
    sd_status status = sd_rekey(&edit, dict->checkpoint->root, NULL, &renamer, err);
    sd_arena_free(&edit.scratch);
    return reindex(dict, status, err);
}

sd_status sd_dict_rename(sd_dict *dict, const char *key, const char *new_key, sd_error *err)
{
    size_t position = position_of(dict, key);
    size_t taken = position_of(dict, new_key);
    if (position == SD_ABSENT)
        return fail_absent(dict, key, err);
    if (taken != SD_ABSENT && taken != position)
        return sd_fail(err, SD_ERR_CONFLICT, "%s: cannot rename '%s': '%s' is taken",
                       dict->checkpoint->name, key, new_key);
    sd_node *name;
    sd_status status = prepare_key(&name, dict, new_key, err);
    if (status != SD_OK)
        return status;
    if (dict->checkpoint->notes || sd_metadata_of(dict->checkpoint->root))
        return rekey(dict, sd_text_of(key), name->text, err);
    /* Nothing else knows the key, so this takes constant time. */
    sd_map_remove(&dict->index, sd_text_of(key));
    sd_map_put(&dict->index, name->text, position);
    entries_of(dict)->items[2 * position] = name;
    return SD_OK;
}

sd_status sd_dict_strip_prefix(sd_dict *dict, const char *prefix, const sd_edit_options *options,
                               sd_error *err)
{
    return reindex(dict, sd_checkpoint_strip_prefix(dict->checkpoint, prefix, options, err), err);
}

sd_status sd_dict_strip_wrappers(sd_dict *dict, const sd_edit_options *options, sd_error *err)
{
    return reindex(dict, sd_checkpoint_strip_wrappers(dict->checkpoint, options, err), err);
}

sd_status sd_dict_add_prefix(sd_dict *dict, const char *prefix, const sd_edit_options *options,
                             sd_error *err)
{
    return reindex(dict, sd_checkpoint_add_prefix(dict->checkpoint, prefix, options, err), err);
}

sd_status sd_dict_apply_rules(sd_dict *dict, const sd_rules *rules, const sd_edit_options *options,
                              sd_error *err)
{
    return reindex(dict, sd_checkpoint_apply_rules(dict->checkpoint, rules, options, err), err);
}

sd_status sd_dict_map_location(sd_dict *dict, const char *spec, const sd_edit_options *options,
                               sd_error *err)
{
    return sd_checkpoint_map_location(dict->checkpoint, spec, options, err);
}

sd_status sd_dict_compare(sd_diff **out, const sd_dict *a, const sd_dict *b,
                          const sd_diff_options *options, sd_error *err)
{
    return sd_diff_new(out, a->checkpoint, b->checkpoint, options, err);
}

sd_status sd_dict_save(const sd_dict *dict, const char *path, const sd_save_options *options,
                       sd_error *err)
{
    return sd_checkpoint_save(dict->checkpoint, path, options, err);
}

const sd_checkpoint *sd_dict_checkpoint(const sd_dict *dict)
{
    return dict ? dict->checkpoint : NULL;
}
