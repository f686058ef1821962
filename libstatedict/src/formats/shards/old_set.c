#include "formats/shards/old_set.h"

#include "formats/shards/shards.h"
#include "formats/shared/json.h"

/* The checkpoint's own descriptor may be the only one that a lock lets through. */
static sd_status read_index(json_t **out, const char *path, const sd_checkpoint *checkpoint)
{
    sd_source *source = checkpoint->source;
    sd_status status = SD_OK;
    if (source && source->fd >= 0 && sd_same_file(sd_os_fstat(source->fd), sd_os_stat(path)))
        sd_source_retain(source);
    else
        status = sd_source_open_one_of_many(&source, path, false, NULL);
    if (status == SD_OK)
        status = sd_json_read(out, checkpoint, source, 0, source->size, "", NULL);
    sd_source_release(source);
    return status;
}

bool sd_read_shard_names(sd_shard_names *names, const char *index, const sd_checkpoint *checkpoint)
{
    *names = (sd_shard_names){0};
    json_t *json = NULL;
    bool ok = read_index(&json, index, checkpoint) != SD_ERR_MEMORY;
    json_t *map = json_object_get(json, "weight_map");
    for (void *at = json_object_iter(map); at && ok; at = json_object_iter_next(map, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        if (!name || sd_map_find(&names->set, sd_text_of(name)))
            continue;
        name = sd_arena_text(&names->texts, sd_text_of(name));
        ok = name && sd_map_put(&names->set, sd_text_of(name), 0);
    }
    json_decref(json);
    return ok;
}

void sd_shard_names_free(sd_shard_names *names)
{
    sd_map_free(&names->set);
    sd_arena_free(&names->texts);
}

static void remove_shard(const char *name, const char *path, const sd_inputs *inputs, bool in_place)
{
    const sd_input *input = sd_inputs_at(inputs, path);
    bool is_own = input && input->role != SD_INPUT_BORROWED;
    if (is_own && !(in_place && input->role == SD_INPUT_PART))
        return;
    /* A foreign index could name any file, so only what was read or looks like a shard goes. */
    if (!(is_own && input->source) && (!sd_is_shard_name(name) || strchr(name, '/')))
        return;
    if (!input || !input->source)
        sd_os_remove(path);
    else if (sd_remove_expected(path, sd_source_named_file(input->source)))
        sd_source_note_removed(input->source);
}

void sd_remove_old_shards(const sd_shard_names *names, const char *index, const sd_inputs *inputs,
                          bool in_place)
{
    for (size_t i = 0; i < names->set.count; i++) {
        const char *name = names->set.entries[i].key.data;
        char *path = sd_path_beside(index, name);
        if (path)
            remove_shard(name, path, inputs, in_place);
        free(path);
    }
}
