#include "query/records.h"

#include "query/check.h"
#include "zip/archive.h"

static bool is_zip(sd_format format)
{
    return format == SD_FORMAT_ZIP || format == SD_FORMAT_TORCHSCRIPT;
}

bool sd_zip_files(sd_sources *files, const sd_checkpoint *checkpoint)
{
    bool ok =
        !checkpoint->source || !is_zip(checkpoint->format) || SD_PUSH(files, checkpoint->source);
    for (size_t i = 0; i < checkpoint->shards.count && ok; i++)
        ok = !is_zip(checkpoint->shards.items[i].format) ||
             SD_PUSH(files, checkpoint->shards.items[i].source);
    return ok;
}

typedef struct place {
    uint64_t file;
    uint64_t offset;
    uint64_t size;
} place;

static place place_of(const sd_bytes *bytes)
{
    return (place){(uintptr_t)bytes->source, bytes->offset, bytes->size};
}

bool sd_record_check_pass_over(sd_record_check *check, const sd_bytes *bytes)
{
    place key = place_of(bytes);
    const char *kept = sd_arena_copy(&check->arena, &key, sizeof key);
    return kept && sd_map_put(&check->passed_over, (sd_text){kept, sizeof key}, 0);
}

static bool is_passed_over(const sd_record_check *check, const sd_bytes *bytes)
{
    place key = place_of(bytes);
    return sd_map_find(&check->passed_over, (sd_text){(const char *)&key, sizeof key}) != NULL;
}

/* The records to read, each in the guise of a storage whose index is its place in the results. */
static sd_status add_record(sd_record_check *check, sd_storages *readable, sd_zip *zip,
                            size_t index, sd_error *err)
{
    sd_storage storage = {.index = (uint32_t)check->records.count};
    sd_status status = sd_zip_bytes(&storage.bytes, zip, index, err);
    if (status != SD_OK && status != SD_ERR_FORMAT && status != SD_ERR_UNSUPPORTED)
        return status;
    if (storage.bytes && is_passed_over(check, storage.bytes)) {
        sd_bytes_release(storage.bytes);
        return SD_OK;
    }
    sd_text name = zip->records[index].name;
    sd_checked_record record = {zip->source,
                                {sd_arena_text(&check->arena, name), name.size},
                                storage.bytes && storage.bytes->has_crc,
                                status == SD_ERR_FORMAT};
    bool ok = record.name.data && SD_PUSH(&check->records, record);
    if (ok && record.has_crc) {
        sd_storage *kept = sd_arena_copy(&check->arena, &storage, sizeof storage);
        ok = kept && SD_PUSH(readable, kept);
    }
    if (!ok || !record.has_crc)
        sd_bytes_release(storage.bytes);
    return ok ? SD_OK : sd_fail_memory(err);
}

static sd_status read_records(sd_record_check *check, const sd_storages *readable, sd_error *err)
{
    /* A caller's progress has reached its total with the storages, and must not start again. */
    sd_work_options work;
    sd_options_copy(&work, sizeof work, check->work);
    work.progress = NULL;
    bool *damaged = calloc(readable->count + 1, sizeof *damaged);
    sd_status status =
        damaged ? sd_check_storages(readable, damaged, &work, err) : sd_fail_memory(err);
    for (size_t i = 0; i < readable->count && status == SD_OK; i++)
        check->records.items[readable->items[i]->index].damaged = damaged[i];
    free(damaged);
    return status;
}

sd_status sd_record_check_run(sd_record_check *check, sd_source *file, sd_error *err)
{
    sd_zip zip;
    sd_storages readable = {0};
    sd_status status = sd_zip_open(&zip, file, err);
    for (size_t i = 0; i < zip.count && status == SD_OK; i++)
        status = add_record(check, &readable, &zip, i, err);
    sd_zip_close(&zip);
    if (status == SD_OK)
        status = read_records(check, &readable, err);
    for (size_t i = 0; i < readable.count; i++)
        sd_bytes_release(readable.items[i]->bytes);
    free(readable.items);
    return status;
}

void sd_record_check_free(sd_record_check *check)
{
    free(check->records.items);
    sd_map_free(&check->passed_over);
    sd_arena_free(&check->arena);
}
