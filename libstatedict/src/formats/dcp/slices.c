#include "formats/dcp/dcp.h"

#include "formats/shared/piece_offsets.h"
#include "formats/shared/salvage.h"
#include "torch/calls.h"
#include "view/import.h"

/* The rank, the offsets and the name in a row. NULL data if memory ran out. */
static sd_text item_key(sd_arena *arena, sd_text name, const sd_node *offsets)
{
    int64_t numbers[1 + SD_MAX_RANK];
    size_t rank;
    if (!sd_read_size(numbers + 1, &rank, offsets))
        rank = 0;
    numbers[0] = (int64_t)rank;
    sd_text start = {(const char *)numbers, (1 + rank) * sizeof *numbers};
    return (sd_text){sd_arena_join(arena, start, name), start.size + name.size};
}

/* Lends the file until the next call. */
static sd_status find_file(sd_dcp_file **out, sd_dcp_slices *slices, sd_text name, sd_error *err)
{
    size_t index = sd_map_get(&slices->by_file, name);
    if (index == SD_ABSENT) {
        sd_source *source;
        sd_status status =
            sd_open_sibling(&source, slices->checkpoint, slices->metadata, name, err);
        if (status == SD_ERR_IO)
            sd_advise(err,
                      "The checkpoint needs every rank's file. Gather them from all machines.");
        if (status != SD_OK)
            return status;
        index = slices->files.count;
        if (!SD_PUSH(&slices->files, (sd_dcp_file){.source = source})) {
            sd_source_release(source);
            return sd_fail_memory(err);
        }
        if (!sd_map_put(&slices->by_file, name, index))
            return sd_fail_memory(err);
    }
    *out = &slices->files.items[index];
    return SD_OK;
}

static sd_status cut_slice(sd_source **out, sd_dcp_file **file, sd_dcp_slices *slices, sd_text name,
                           const sd_node *info, sd_error *err)
{
    const sd_node *path = sd_attribute(info, "relative_path");
    const sd_node *offset = sd_attribute(info, "offset");
    const sd_node *length = sd_attribute(info, "length");
    if (!sd_is_string(path) || !sd_is(offset, SD_NODE_INT) || !sd_is(length, SD_NODE_INT))
        return sd_fail_item(err, slices->metadata->name, name, "no data file is named for it");
    sd_status status = find_file(file, slices, path->text, err);
    if (status != SD_OK)
        return status;
    sd_source *source = (*file)->source;
    if (!sd_source_has(source, (uint64_t)offset->integer, (uint64_t)length->integer))
        return sd_fail_damaged(err, source->name,
                               "cut off: the item '%.*s' lies beyond its %" PRIu64 " bytes",
                               (int)sd_min(name.size, 300), name.data, source->size);
    return sd_source_slice(out, source, (uint64_t)offset->integer, (uint64_t)length->integer, err);
}

static const sd_node *transforms_of(const sd_node *info)
{
    const sd_node *list = sd_attribute(info, "transform_descriptors");
    return sd_item(list, 0) ? list : NULL;
}

static sd_status unpack_slice(sd_dcp_slices *slices, sd_spool *spool, size_t place)
{
    const sd_node *info = slices->table->items[place + 1];
    const sd_node *name = sd_attribute(slices->table->items[place], "fqn");
    const sd_node *how = sd_item(transforms_of(info), 0);
    if (!sd_is_text(how, "stream.zstd/1") || transforms_of(info)->count > 1) {
        sd_error_fill(
            spool->err, SD_ERR_UNSUPPORTED,
            "%s: was saved through the extension '%.100s', which this version cannot read",
            slices->checkpoint->name, sd_is_string(how) ? how->text.data : "?");
        sd_advise(spool->err,
                  "Load it with torch.distributed.checkpoint, and save it with the defaults.");
        return SD_ERR_UNSUPPORTED;
    }
    sd_source *packed = NULL;
    sd_dcp_file *file;
    uint64_t start = spool->size;
    sd_status status = cut_slice(
        &packed, &file, slices, sd_is_string(name) ? name->text : sd_text_of(""), info, spool->err);
    if (status == SD_OK)
        status = sd_dcp_unpack(spool, slices->checkpoint, packed);
    sd_source_release(packed);
    slices->ranges[place] = start;
    slices->ranges[place + 1] = status == SD_OK ? spool->size : start;
    return sd_salvage_can_skip(slices->checkpoint, status, spool->err) ? SD_OK : status;
}

/* A zip is read from its end, which a compressed stream gives only after all the rest. */
static sd_status unpack_all(sd_dcp_slices *slices, sd_error *err)
{
    const sd_node *table = slices->table;
    size_t place = 0;
    while (table && place < table->count && !transforms_of(table->items[place + 1]))
        place += 2;
    if (!table || place == table->count)
        return SD_OK;
    slices->ranges = calloc(table->count, sizeof *slices->ranges);
    if (!slices->ranges)
        return sd_fail_memory(err);
    sd_spool spool = sd_spool_start(slices->metadata->name, err);
    for (; place < table->count && spool.status == SD_OK; place += 2) {
        if (transforms_of(table->items[place + 1]))
            spool.status = unpack_slice(slices, &spool, place);
    }
    return sd_spool_finish(&slices->unpacked, &spool, false);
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
        if (!key.data || !sd_map_put(&slices->by_item, key, i))
            return sd_fail_memory(err);
    }
    return unpack_all(slices, err);
}

void sd_dcp_slices_close(sd_dcp_slices *slices)
{
    for (size_t i = 0; i < slices->files.count; i++) {
        sd_dcp_file *file = &slices->files.items[i];
        sd_source_release(file->source);
        sd_checkpoint_free(file->tensors);
        sd_member_finder_free(&file->finder);
        json_decref(file->offsets);
    }
    sd_source_release(slices->unpacked);
    free(slices->ranges);
    free(slices->files.items);
    sd_map_free(&slices->by_item);
    sd_map_free(&slices->by_file);
    sd_arena_free(&slices->keys);
}

static sd_status read_as(sd_checkpoint **out, const sd_format_ops *format, sd_source *source,
                         const sd_open_options *options, sd_error *err)
{
    sd_status status = sd_checkpoint_create(out, source->name, options, err);
    if (status == SD_OK)
        status = format->read(&(*out)->root, *out, source, err);
    if (status == SD_OK) {
        (*out)->source = sd_source_retain(source);
        status = sd_finish_reading(*out, err);
    }
    if (status != SD_OK) {
        sd_checkpoint_free(*out);
        *out = NULL;
    }
    return status;
}

/* Every chunk in such a file is listed at the place where the safetensors begin. */
static bool starts_safetensors(const sd_source *file, uint64_t offset)
{
    char room[16];
    sd_text head = {room, sd_min(file->size - offset, sizeof room)};
    return sd_source_read(file, offset, room, head.size, NULL) == SD_OK &&
           !sd_zip_format.probe(head, head.size) && sd_safetensors_format.probe(head, file->size);
}

static sd_status read_from_safetensors(sd_checkpoint **out, sd_dcp_file *file, uint64_t start,
                                       const sd_open_options *options, sd_text name,
                                       const sd_node *place, sd_error *err)
{
    sd_source *rest = NULL;
    sd_status status = file->tensors ? SD_OK
                                     : sd_source_slice(&rest, file->source, start,
                                                       file->source->size - start, err);
    if (rest &&
        (status = read_as(&file->tensors, &sd_safetensors_format, rest, options, err)) == SD_OK) {
        file->finder.container = file->tensors->root;
        file->offsets = sd_piece_offsets_of(file->tensors);
    }
    sd_source_release(rest);
    size_t index;
    if (status != SD_OK ||
        !sd_find_member(&index, &file->finder, &(sd_node){SD_NODE_STRING, .text = name}, SD_ABSENT))
        return status != SD_OK ? status : sd_fail_memory(err);
    const sd_tensor *tensor = sd_node_tensor(sd_value_at(file->finder.container, index));
    int64_t offsets[2][SD_MAX_RANK];
    size_t rank;
    if (!tensor || !sd_read_size(offsets[0], &rank, place) ||
        !sd_read_piece_offsets(offsets[1], rank, file->offsets, name) ||
        memcmp(offsets[0], offsets[1], rank * sizeof **offsets) != 0)
        return sd_fail_item(err, file->source->name, name, "a chunk of it is not in the file");
    status = sd_checkpoint_create(out, file->source->name, options, err);
    return status == SD_OK ? sd_import_tensor(&(*out)->root, *out, tensor, err) : status;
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
    const sd_open_options *options = &slices->checkpoint->options;
    const sd_node *info = place == SD_ABSENT ? NULL : slices->table->items[place + 1];
    sd_source *slice = NULL;
    sd_dcp_file *file = NULL;
    sd_status status = transforms_of(info)
                           ? sd_source_slice(&slice, slices->unpacked, slices->ranges[place],
                                             slices->ranges[place + 1] - slices->ranges[place], err)
                           : cut_slice(&slice, &file, slices, name, info, err);
    if (status == SD_OK)
        status =
            file && offsets && (file->tensors || starts_safetensors(file->source, slice->start))
                ? read_from_safetensors(out, file, slice->start, options, name, offsets, err)
                : read_as(out, &sd_zip_format, slice, options, err);
    sd_source_release(slice);
    return status;
}
