/* safetensors' save_model() stores tied weights once, and notes "dropped name": "kept name" in the
 * file's metadata. Both sides follow when keys are renamed. */
#include "edit/keys/rekeying.h"

typedef struct follower {
    sd_edit *edit;
    const sd_renamer *renamer;
    sd_map keys;   /* of the tensors, before the edit */
    sd_map logged; /* every shard may repeat a note */
} follower;

bool sd_is_tie(const sd_map *keys, sd_node *const *note)
{
    return sd_is_string(note[1]) && !sd_is_text(note[0], "format") &&
           sd_map_get(keys, note[1]->text) != SD_ABSENT &&
           sd_map_get(keys, note[0]->text) == SD_ABSENT;
}

static sd_status log_once(follower *f, sd_text from, sd_text to, sd_error *err)
{
    if (sd_text_equal(from, to) || sd_map_get(&f->logged, from) != SD_ABSENT)
        return SD_OK;
    if (!sd_map_put(&f->logged, from, 0))
        return sd_fail_memory(err);
    return sd_edit_log(f->edit, SD_CHANGE_RENAMED_NAME, NULL, from, to, err);
}

static sd_status add_tie(follower *f, sd_node *draft, sd_node *const *note, sd_error *err)
{
    sd_graph *graph = &f->edit->checkpoint->graph;
    sd_text names[] = {note[0]->text, note[1]->text};
    sd_status status = SD_OK;
    for (size_t i = 0; i < SD_COUNT_OF(names) && status == SD_OK; i++)
        status = f->renamer->key(f->renamer->context, &f->edit->scratch, &names[i], err);
    if (status != SD_OK || !names[0].data || !names[1].data)
        return status;
    if (!sd_append_entry(graph, draft, sd_make_text(graph, SD_NODE_STRING, names[0]),
                         sd_make_text(graph, SD_NODE_STRING, names[1])))
        return sd_fail_memory(err);
    return log_once(f, note[0]->text, names[0], err);
}

static sd_status follow(follower *f, sd_node *notes, sd_error *err)
{
    sd_node old;
    sd_node *draft = NULL;
    if (!notes)
        return SD_OK;
    sd_status status = sd_edit_snapshot(&old, f->edit, notes)
                           ? sd_edit_draft(&draft, f->edit, notes, NULL, err)
                           : sd_fail_memory(err);
    if (!draft)
        return status;
    draft->count = 0;
    for (size_t i = 0; i < old.count && status == SD_OK; i += 2) {
        if (sd_is_tie(&f->keys, old.items + i))
            status = add_tie(f, draft, old.items + i, err);
        else if (!sd_append(&f->edit->checkpoint->graph, draft, old.items + i, 2))
            status = sd_fail_memory(err);
    }
    return status;
}

static bool index_keys(follower *f, const sd_node *entries)
{
    bool ok = true;
    for (size_t i = 0; i < entries->count && ok; i += 2)
        ok = !sd_is_string(entries->items[i]) || sd_map_put(&f->keys, entries->items[i]->text, 0);
    return ok;
}

sd_status sd_rekey_tied_names(const sd_rekeying *r, sd_error *err)
{
    const sd_checkpoint *checkpoint = r->edit->checkpoint;
    if (r->dict != checkpoint->root || !checkpoint->notes)
        return SD_OK;
    follower f = {.edit = r->edit, .renamer = r->renamer};
    sd_status status =
        index_keys(&f, &r->old) ? follow(&f, checkpoint->notes, err) : sd_fail_memory(err);
    for (size_t i = 0; i < checkpoint->shards.count && status == SD_OK; i++)
        status = follow(&f, checkpoint->shards.items[i].notes, err);
    sd_map_free(&f.keys);
    sd_map_free(&f.logged);
    return status;
}
