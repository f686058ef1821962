#include "formats/dcp/dcp.h"

#include <inttypes.h>

bool sd_dcp_read_size(int64_t numbers[SD_MAX_RANK], size_t *rank, const sd_node *node)
{
    if (sd_is_object_of(node, "torch", "Size"))
        node = sd_argument(node, 0);
    if (!sd_is_sequence(node) || node->count > SD_MAX_RANK)
        return false;
    *rank = node->count;
    for (size_t d = 0; d < node->count; d++) {
        if (!sd_is(node->items[d], SD_NODE_INT))
            return false;
        numbers[d] = node->items[d]->integer;
    }
    return true;
}

/* The rank, the offsets and the name in a row. NULL data if memory ran out. */
static sd_text item_key(sd_arena *arena, sd_text name, const sd_node *offsets)
{
    int64_t numbers[1 + SD_MAX_RANK];
    size_t rank;
    if (!sd_dcp_read_size(numbers + 1, &rank, offsets))
        rank = 0;
    numbers[0] = (int64_t)rank;
    sd_text start = {(const char *)numbers, (1 + rank) * sizeof *numbers};
    return (sd_text){sd_arena_join(arena, start, name), start.size + name.size};
}

sd_status sd_dcp_slices_open(sd_dcp_slices *slices, const sd_checkpoint *checkpoint,
                             const sd_source *metadata, const sd_node *storage_data, sd_error *err)
{
    const sd_node *table = sd_entries(storage_data);
    *slices = (sd_dcp_slices){.checkpoint = checkpoint, .metadata = metadata, .table = table};
    for (size_t i = 0; table && i < table->count; i += 2) {
        const sd_node *name = sd_attribute(table->items[i], "fqn");
        if (!sd_is_string(name))
            continue;
        sd_text key = item_key(&slices->keys, name->text, sd_attribute(table->items[i], "offset"));
        if (!key.data || !sd_map_put(&slices->by_item, key, i + 1))
            return sd_fail_memory(err);
    }
    return SD_OK;
}

void sd_dcp_slices_close(sd_dcp_slices *slices)
{
    for (size_t i = 0; i < slices->files.count; i++)
        sd_source_release(slices->files.items[i]);
    free(slices->files.items);
    sd_map_free(&slices->by_item);
    sd_map_free(&slices->by_file);
    sd_arena_free(&slices->keys);
}

/* Lends the file. */
static sd_status find_file(sd_source **out, sd_dcp_slices *slices, sd_text name, sd_error *err)
{
    size_t index = sd_map_get(&slices->by_file, name);
    if (index != SD_ABSENT) {
        *out = slices->files.items[index];
        return SD_OK;
    }
    sd_status status = sd_open_sibling(out, slices->checkpoint, slices->metadata, name, err);
    if (status == SD_ERR_IO)
        sd_advise(err, "The checkpoint needs every rank's file. Gather them from all machines.");
    if (status != SD_OK)
        return status;
    if (!SD_PUSH(&slices->files, *out)) {
        sd_source_release(*out);
        return sd_fail_memory(err);
    }
    return sd_map_put(&slices->by_file, name, slices->files.count - 1) ? SD_OK
                                                                       : sd_fail_memory(err);
}

static sd_status cut_slice(sd_source **out, sd_dcp_slices *slices, sd_text name,
                           const sd_node *info, sd_error *err)
{
    const sd_node *path = sd_attribute(info, "relative_path");
    const sd_node *offset = sd_attribute(info, "offset");
    const sd_node *length = sd_attribute(info, "length");
    if (!sd_is_string(path) || !sd_is(offset, SD_NODE_INT) || !sd_is(length, SD_NODE_INT))
        return sd_dcp_fail_item(err, slices->metadata->name, name, "no data file is named for it");
    sd_source *file;
    sd_status status = find_file(&file, slices, path->text, err);
    if (status != SD_OK)
        return status;
    if (sd_item(sd_attribute(info, "transform_descriptors"), 0))
        return sd_dcp_fail_variant(err, file->name, "through an extension such as Zstandard");
    if (!sd_source_has(file, (uint64_t)offset->integer, (uint64_t)length->integer))
        return sd_fail_damaged(err, file->name,
                               "cut off: the item '%.*s' lies beyond its %" PRIu64 " bytes",
                               (int)sd_min(name.size, 300), name.data, file->size);
    return sd_source_slice(out, file, (uint64_t)offset->integer, (uint64_t)length->integer, err);
}

static bool is_safetensors(const sd_source *file)
{
    char room[SD_HEAD_SIZE];
    sd_text head = {room, sd_min(file->size, sizeof room)};
    return sd_source_read(file, 0, room, head.size, NULL) == SD_OK &&
           sd_safetensors_format.probe(head, file->size);
}

static sd_status read_slice(sd_checkpoint **out, sd_source *slice, const sd_open_options *options,
                            sd_error *err)
{
    sd_status status = sd_checkpoint_create(out, slice->name, options, err);
    if (status == SD_OK)
        status = sd_zip_format.read(&(*out)->root, *out, slice, err);
    if (status == SD_OK)
        status = sd_finish_reading(*out, err);
    if (status == SD_ERR_FORMAT && is_safetensors(slice->whole))
        status = sd_dcp_fail_variant(err, slice->name, "with its chunks as safetensors");
    if (status != SD_OK) {
        sd_checkpoint_free(*out);
        *out = NULL;
    }
    return status;
}

sd_status sd_dcp_open_slice(sd_checkpoint **out, sd_dcp_slices *slices, sd_text name,
                            const sd_node *offsets, sd_error *err)
{
    *out = NULL;
    sd_arena scratch = {0};
    sd_text key = item_key(&scratch, name, offsets);
    size_t place = key.data ? sd_map_get(&slices->by_item, key) : SD_ABSENT;
    sd_arena_free(&scratch);
    if (!key.data)
        return sd_fail_memory(err);
    sd_source *slice = NULL;
    sd_status status = cut_slice(&slice, slices, name,
                                 place == SD_ABSENT ? NULL : slices->table->items[place], err);
    if (status == SD_OK)
        status = read_slice(out, slice, &slices->checkpoint->options, err);
    sd_source_release(slice);
    return status;
}
