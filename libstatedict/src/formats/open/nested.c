/* A checkpoint as a bytes value in a pickle. skorch pickles its module as what torch.save wrote. */
#include "formats/open/saves.h"
#include "formats/shared/storage_ids.h"

/* The last bytes of the legacy format's magic number, which every protocol spells alike. */
static const char END_OF_LEGACY_MAGIC[] = "P\x19.";
static const char STORAGE_LOADER[] = "_load_from_bytes";

static bool contains(sd_text text, const char *wanted)
{
    return memmem(text.data, text.size, wanted, strlen(wanted)) != NULL;
}

/* Writes the value's bytes from the first capacity bytes of its text, and returns how many. */
static size_t decode(char *bytes, size_t capacity, const sd_node *node)
{
    sd_text text = {node->text.data, sd_min(capacity, node->text.size)};
    if (node->kind == SD_NODE_STRING)
        return sd_utf8_to_latin1(bytes, &text);
    memcpy(bytes, text.data, text.size);
    return text.size;
}

bool sd_is_nested_checkpoint(const sd_packed_value *value)
{
    char room[2 * SD_HEAD_SIZE];
    sd_text head = {room, decode(room, sizeof room, value->node)};
    const sd_format_ops *format = sd_format_of_head(head, value->node->text.size);
    return sd_zip_starts_with_pickle(head) || format == &sd_legacy_format ||
           (format == &sd_pickle_format && contains(value->node->text, STORAGE_LOADER));
}

sd_status sd_nested_bytes(sd_bytes **out, const sd_packed_value *value, sd_source *source,
                          sd_error *err)
{
    size_t size = value->node->text.size;
    *out = NULL;
    if (value->offset > 0 && value->node->kind != SD_NODE_STRING) {
        *out = sd_bytes_range(source, value->offset, size);
        return *out ? SD_OK : sd_fail_memory(err);
    }
    char *bytes = malloc(size);
    sd_source *decoded = NULL;
    if (bytes && sd_source_wrap(&decoded, source->name, bytes, decode(bytes, size, value->node),
                                err) == SD_OK) {
        decoded->release = free;
        decoded->context = bytes;
        *out = sd_bytes_range(decoded, 0, decoded->size);
        sd_source_release(decoded);
    } else {
        free(bytes);
    }
    return *out ? SD_OK : sd_fail_memory(err);
}

/* A search spares parsing most pickles. The blocks overlap by more than the longest sign. */
static sd_status may_have_nested(bool *found, sd_source *pickle, sd_error *err)
{
    enum { OVERLAP = 32 };
    char *block = malloc(sd_min(pickle->size, SD_BLOCK_SIZE) + 1);
    sd_status status = block ? SD_OK : sd_fail_memory(err);
    *found = false;
    for (uint64_t at = 0; block && at < pickle->size && status == SD_OK && !*found;
         at += SD_BLOCK_SIZE - OVERLAP) {
        sd_text text = {block, sd_min(pickle->size - at, SD_BLOCK_SIZE)};
        status = sd_source_read(pickle, at, block, text.size, err);
        *found = status == SD_OK &&
                 (contains(text, "/data.pkl") || contains(text, END_OF_LEGACY_MAGIC) ||
                  contains(text, STORAGE_LOADER));
    }
    free(block);
    return status;
}

sd_status sd_zip_find_nested(sd_source **pickle, sd_checkpoint *scratch, sd_error *err)
{
    uint64_t limit = scratch->options.max_pickle_size;
    sd_records records;
    *pickle = NULL;
    sd_status status = sd_records_open(&records, scratch->source, err);
    size_t index =
        status == SD_OK ? sd_records_take(&records, "data.pkl", sd_text_of("")) : SD_ABSENT;
    if (index != SD_ABSENT && records.zip.records[index].size <= limit)
        status = sd_zip_open_record(pickle, &records.zip, index, err);
    sd_records_close(&records);
    bool found = false;
    if (*pickle)
        status = may_have_nested(&found, *pickle, err);
    if (!found)
        return status;
    sd_storage_keys keys = {0};
    status = sd_read_with_storages(&(sd_pickle){0}, scratch, *pickle, 0, &keys, err);
    sd_map_free(&keys.others);
    return status;
}
