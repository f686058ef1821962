#include "formats/save/inputs.h"

#include "formats/save/target.h"
#include "formats/shards/old_set.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

/* A file, with an empty name, or a name within a folder. It has no padding, and serves as a key. */
typedef struct identity {
    uint64_t device;
    uint64_t inode;
    char name[SD_NAME_SIZE];
} identity;

/* Both give an empty key if there is no such thing. */
static sd_text key_of_file(identity *id, sd_file_info file)
{
    id->device = file.device;
    id->inode = file.inode;
    return (sd_text){(const char *)id, file.kind == SD_FILE_REGULAR ? offsetof(identity, name) : 0};
}

/* It stays the same when another program puts a new file under the name. */
static sd_text key_of_name(identity *id, const char *path)
{
    const char *name = sd_base_name(path);
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path);
    sd_file_info info = sd_os_stat(folder);
    *id = (identity){.device = info.device, .inode = info.inode};
    snprintf(id->name, sizeof id->name, "%s", name);
    return (sd_text){(const char *)id,
                     info.error || !name[0] ? 0 : offsetof(identity, name) + strlen(id->name)};
}

static bool add_key(sd_inputs *inputs, sd_map *map, sd_text key)
{
    if (key.size == 0 || sd_map_find(map, key))
        return true;
    key.data = sd_arena_text(&inputs->keys, key);
    return key.data && sd_map_put(map, key, inputs->files.count - 1);
}

/* Of two inputs under one key, the first counts. All of these are false if memory ran out. */
static bool add(sd_inputs *inputs, sd_input input, const char *path)
{
    identity id;
    return SD_PUSH(&inputs->files, input) &&
           (!path || (add_key(inputs, &inputs->by_identity, key_of_name(&id, path)) &&
                      add_key(inputs, &inputs->by_identity, key_of_file(&id, sd_os_stat(path)))));
}

static bool add_source(sd_inputs *inputs, sd_input_role role, sd_source *source)
{
    source = source && source->whole ? source->whole : source;
    sd_text address = {(const char *)&source, sizeof(void *)};
    if (!source || !sd_source_is_file(source) || sd_map_find(&inputs->by_address, address))
        return true;
    identity id;
    sd_file_info named = sd_source_named_file(source);
    if (named.kind != SD_FILE_REGULAR)
        return true;
    return add(inputs, (sd_input){role, source}, source->path) &&
           add_key(inputs, &inputs->by_identity, key_of_file(&id, named)) &&
           add_key(inputs, &inputs->by_address, address);
}

static bool add_part_by_name(sd_inputs *inputs, const sd_source *index, const char *name)
{
    char *path = sd_path_beside(index->path, name);
    bool added = path && add(inputs, (sd_input){SD_INPUT_PART, NULL}, path);
    free(path);
    return added;
}

/* A shard that was too damaged to read is still worth keeping. */
static bool add_unread_shards(sd_inputs *inputs, const sd_checkpoint *checkpoint)
{
    sd_shard_names names;
    bool ok = sd_read_shard_names(&names, checkpoint->source->path, checkpoint);
    for (size_t i = 0; i < names.set.count && ok; i++)
        ok = add_part_by_name(inputs, checkpoint->source, names.set.entries[i].key.data);
    sd_shard_names_free(&names);
    return ok;
}

/* A rank's file may hold no tensor, and then no storage leads to it. */
static bool add_files_of_ranks(sd_inputs *inputs, const sd_source *metadata)
{
    sd_folder_list files = {0};
    char *folder = sd_folder_of(metadata->path);
    bool ok = folder && sd_os_list(&files, folder) != ENOMEM;
    for (size_t i = 0; i < files.count && ok; i++) {
        if (sd_text_ends(sd_text_of(sd_os_list_at(&files, i)), ".distcp"))
            ok = add_part_by_name(inputs, metadata, sd_os_list_at(&files, i));
    }
    sd_os_list_free(&files);
    free(folder);
    return ok;
}

sd_status sd_inputs_find(sd_inputs *inputs, const sd_checkpoint *checkpoint, sd_error *err)
{
    *inputs = (sd_inputs){0};
    bool has_path = checkpoint->source && checkpoint->source->path;
    bool ok = add_source(inputs, SD_INPUT_MAIN, checkpoint->source);
    for (size_t i = 0; i < checkpoint->shards.count && ok; i++)
        ok = add_source(inputs, SD_INPUT_PART, checkpoint->shards.items[i].source);
    if (ok && has_path && checkpoint->repaired && sd_format_is_sharded(checkpoint->format))
        ok = add_unread_shards(inputs, checkpoint);
    if (ok && has_path && checkpoint->format == SD_FORMAT_DCP)
        ok = add_files_of_ranks(inputs, checkpoint->source);
    for (size_t i = 0; i < checkpoint->storages.count && ok; i++) {
        const sd_bytes *bytes = checkpoint->storages.items[i]->bytes;
        if (bytes && bytes->source != checkpoint->source)
            ok = add_source(inputs, SD_INPUT_BORROWED, bytes->source);
    }
    return ok ? SD_OK : sd_fail_memory(err);
}

void sd_inputs_free(sd_inputs *inputs)
{
    free(inputs->files.items);
    sd_map_free(&inputs->by_identity);
    sd_map_free(&inputs->by_address);
    sd_arena_free(&inputs->keys);
}

const sd_input *sd_inputs_at(const sd_inputs *inputs, const char *path)
{
    identity id;
    size_t index = sd_map_get(&inputs->by_identity, key_of_name(&id, path));
    if (index == SD_ABSENT)
        index = sd_map_get(&inputs->by_identity, key_of_file(&id, sd_os_stat(path)));
    return index == SD_ABSENT ? NULL : &inputs->files.items[index];
}

sd_status sd_inputs_guard_output(const sd_inputs *inputs, sd_output *output, sd_error *err)
{
    const sd_input *input = sd_inputs_at(inputs, output->path);
    if (!input || !input->source || (!input->source->is_held && sd_os_lstat(output->path).error))
        return SD_OK;
    output->expected = sd_source_named_file(input->source);
    return sd_source_check_name(input->source, output->path, err);
}

sd_status sd_inputs_check_own(const sd_inputs *inputs, sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t i = 0; i < inputs->files.count && status == SD_OK; i++) {
        const sd_input *input = &inputs->files.items[i];
        if (input->role != SD_INPUT_BORROWED && input->source && input->source->path)
            status = sd_source_check_name(input->source, input->source->path, err);
    }
    return status;
}

void sd_inputs_note_written(const sd_inputs *inputs, const sd_output *output)
{
    const sd_input *input = sd_inputs_at(inputs, output->path);
    if (input && input->source)
        sd_source_note_written(input->source, output->written);
}

sd_status sd_fail_part_of_input(const char *path, sd_error *err)
{
    sd_error_fill(err, SD_ERR_UNSUPPORTED, "%s: is a shard of the input", path);
    sd_advise(err, "Choose another name.");
    return SD_ERR_UNSUPPORTED;
}

bool sd_path_is_source(const char *path, const sd_source *source)
{
    return source && sd_same_file(sd_os_stat(path), sd_source_named_file(source));
}
