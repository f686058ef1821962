#include "formats/open/parts.h"

#include "formats/open/saves.h"
#include "io/spool.h"
#include "zip/writer.h"

#include <stdio.h>

/* A larger pickle is taken for a checkpoint without being parsed. */
enum { LARGEST_PARSED = 1 << 20 };

static const char JOBLIB[] = "joblib.numpy_pickle";

sd_status sd_parts_add(sd_parts *parts, sd_text name, sd_part part, sd_error *err)
{
    char number[32] = "";
    name.size = strnlen(name.data, name.size);
    if (sd_map_find(&parts->names, name))
        snprintf(number, sizeof number, " (%zu)", parts->list.count + 1);
    part.name = sd_arena_join(&parts->arena, name, sd_text_of(number));
    if (part.name && SD_RESERVE(&parts->list, parts->list.count + 1) &&
        sd_map_put(&parts->names, sd_text_of(part.name), parts->list.count)) {
        parts->list.items[parts->list.count++] = part;
        parts->checkpoints += part.kind != SD_PART_OTHER;
        return SD_OK;
    }
    sd_bytes_release(part.bytes);
    return sd_fail_memory(err);
}

void sd_parts_free(sd_parts *parts)
{
    for (size_t i = 0; i < parts->list.count; i++)
        sd_bytes_release(parts->list.items[i].bytes);
    free(parts->list.items);
    sd_records_close(&parts->records);
    sd_map_free(&parts->names);
    sd_arena_free(&parts->arena);
    *parts = (sd_parts){0};
}

const sd_part *sd_parts_find(const sd_parts *parts, sd_text name)
{
    size_t index = sd_map_get(&parts->names, name);
    return index < parts->list.count ? &parts->list.items[index] : NULL;
}

sd_status sd_checkpoint_like(sd_checkpoint **out, const sd_checkpoint *input, sd_source *source,
                             sd_error *err)
{
    sd_status status = sd_checkpoint_create(out, input->name, &input->options, err);
    if (status == SD_OK) {
        (*out)->source = source ? sd_source_retain(source) : NULL;
        (*out)->file_size = input->file_size;
    }
    return status;
}

/* Settings are often pickles too. */
static sd_status classify_pickle(sd_part *part, const sd_checkpoint *input, sd_bytes *bytes,
                                 sd_error *err)
{
    sd_parts saves = {0};
    sd_source *source = NULL;
    char *data = malloc(bytes->size);
    sd_status status = data ? sd_bytes_read(bytes, 0, data, bytes->size, err) : sd_fail_memory(err);
    if (status == SD_OK && memmem(data, bytes->size, JOBLIB, strlen(JOBLIB)))
        *part = (sd_part){SD_PART_SUSPECT, .what = "a joblib file", .bytes = part->bytes};
    if (status == SD_OK)
        status = sd_source_wrap(&source, input->name, data, bytes->size, err);
    if (status == SD_OK)
        status = sd_list_saves(&saves, input, source, err);
    if (status == SD_OK && saves.list.count > 0 && saves.checkpoints == 0) {
        part->kind = SD_PART_OTHER;
        part->what = NULL;
    }
    sd_parts_free(&saves);
    sd_source_release(source);
    free(data);
    return status;
}

static bool is_archive_or_compressed(sd_text head, const sd_format_ops *format)
{
    return format == &sd_tar_format || sd_compression_of(head) ||
           (format == &sd_zip_format && !sd_zip_starts_with_pickle(head));
}

/* Spares torch.save's files a second reading of their directory. */
static bool is_from_torch_save(sd_text head)
{
    return sd_zip_starts_with_pickle(head) && sd_load_le(head.data + 8, 2) == SD_ZIP_STORED &&
           (sd_load_le(head.data + 6, 2) & SD_ZIP_FLAG_DESCRIPTOR);
}

sd_status sd_classify(sd_part *part, const sd_checkpoint *input, sd_text name, sd_bytes *bytes,
                      sd_error *err)
{
    char room[SD_HEAD_SIZE];
    sd_text head = {room, sd_min(bytes->size, sizeof room)};
    part->kind = SD_PART_OTHER;
    part->what = NULL;
    /* Settings and indexes travel with a model, but hold none of it. */
    if (sd_text_ends(name, ".json"))
        return SD_OK;
    sd_status status = sd_bytes_read(bytes, 0, room, head.size, err);
    const sd_format_ops *format = status == SD_OK ? sd_format_of_head(head, bytes->size) : NULL;
    if (format == &sd_sharded_zip_format || format == &sd_listing_format)
        return SD_OK;
    bool is_packed = status == SD_OK && is_archive_or_compressed(head, format);
    if (is_packed && sd_text_ends(name, ".npz")) {
        part->what = "a numpy archive";
    } else if (is_packed && !sd_is_checkpoint_name(name)) {
        part->kind = SD_PART_SUSPECT;
        part->what = "a packed file that may hold checkpoints";
    } else if (format || is_packed) {
        part->kind = SD_PART_CHECKPOINT;
        part->what = "another checkpoint";
    } else if (status != SD_OK || sd_is_checkpoint_name(name)) {
        part->kind = SD_PART_SUSPECT;
        part->what = "perhaps a damaged checkpoint";
    } else {
        part->what = sd_foreign_weights(head);
    }
    if (format == &sd_pickle_format && bytes->size <= LARGEST_PARSED)
        status = classify_pickle(part, input, bytes, err);
    return sd_stops_search(status) ? status : SD_OK;
}

sd_status sd_divide(sd_parts *parts, const sd_checkpoint *input, sd_source *source, sd_error *err)
{
    char room[SD_HEAD_SIZE];
    sd_text head;
    sd_status status = sd_read_head(&head, room, source, 0, err);
    if (status != SD_OK)
        return status;
    const sd_format_ops *format = sd_format_of_head(head, source->size);
    if (format == &sd_tar_format)
        return sd_list_tar(parts, input, source, err);
    if (format == &sd_safetensors_format || (format && format->find_entry) ||
        format == &sd_listing_format)
        return SD_OK;
    status = sd_list_saves(parts, input, source, err);
    if (status != SD_OK || format != &sd_zip_format || is_from_torch_save(head) ||
        parts->checkpoints > 1)
        return status;
    sd_parts members = {0};
    status = sd_list_zip(&members, input, source, err);
    sd_parts_free(members.wrapping ? parts : &members);
    if (members.wrapping)
        *parts = members;
    return status;
}

static sd_status unpack(sd_source **out, sd_bytes *bytes, bool map, sd_error *err)
{
    sd_spool spool = sd_spool_start(sd_bytes_origin(bytes), err);
    sd_sum sum = {0};
    sd_cursor cursor = {.bytes = bytes, .sum = &sum};
    while (spool.status == SD_OK && spool.size < bytes->size) {
        size_t size = sd_min(bytes->size - spool.size, SD_BLOCK_SIZE);
        spool.status = sd_cursor_read(&cursor, spool.size, spool.block, size, err);
        sd_spool_add(&spool, size);
    }
    sd_cursor_close(&cursor);
    if (spool.status == SD_OK && bytes->has_crc && sum.crc != bytes->crc)
        spool.status = sd_fail_checksum(err, spool.name, "the file that it holds");
    return sd_spool_finish(out, &spool, map);
}

static bool lies_in(sd_text name, sd_text folder)
{
    return name.size > folder.size && sd_text_starts(name, folder) && name.data[folder.size] == '/';
}

/* Makes a zip of the records in one folder, since the reader takes only one. */
static sd_status repack(sd_source **out, sd_zip *zip, sd_text folder, bool map, sd_error *err)
{
    sd_spool spool = sd_spool_start(zip->source->name, err);
    sd_work work = sd_work_start(NULL);
    sd_sink sink = sd_sink_start(spool.fd, spool.name, &work, err);
    sd_zip_writer writer = {.sink = &sink, .folder = sd_text_of("archive"), .alignment = 64};
    sd_sink_fail(&sink, spool.status);
    for (size_t i = 0; i < zip->count && sink.status == SD_OK; i++) {
        sd_text name = zip->records[i].name;
        sd_bytes *bytes = NULL;
        if (lies_in(name, folder) && sd_record_has_content(&zip->records[i]))
            sd_sink_fail(&sink, sd_zip_bytes(&bytes, zip, i, err));
        if (bytes)
            sd_zip_add_bytes(&writer, "", sd_text_from(name, folder.size + 1), bytes, 1);
        sd_bytes_release(bytes);
    }
    sd_zip_finish(&writer, NULL);
    spool.status = sd_sink_finish(&sink);
    return sd_spool_finish(out, &spool, map);
}

/* A zip and gzip have checksums of their own, so that of the record around them adds nothing. */
static bool checks_itself(sd_bytes *bytes)
{
    char room[4];
    sd_text head = {room, sd_min(bytes->size, sizeof room)};
    return sd_bytes_read(bytes, 0, room, head.size, NULL) == SD_OK &&
           (sd_zip_format.probe(head, bytes->size) || sd_compression_of(head));
}

sd_status sd_part_open(sd_source **out, sd_parts *parts, const sd_part *part,
                       const sd_checkpoint *input, sd_error *err)
{
    bool map = !input->options.no_mapping;
    sd_bytes *bytes = part->bytes;
    *out = NULL;
    if (!bytes)
        return repack(out, &parts->records.zip, sd_text_of(part->name), map, err);
    if (bytes->ops || (bytes->has_crc && !checks_itself(bytes)))
        return unpack(out, bytes, map, err);
    return sd_source_slice(out, bytes->source, bytes->offset, bytes->size, err);
}

sd_status sd_fail_layers(sd_error *err, const char *name)
{
    sd_error_fill(err, SD_ERR_LIMIT, "%s: it has more than %d archives within each other", name,
                  SD_MOST_LAYERS);
    sd_advise(err, "Unpack it, and name the checkpoint itself.");
    return SD_ERR_LIMIT;
}
