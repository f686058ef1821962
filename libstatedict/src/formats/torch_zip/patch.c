/* Decides whether a new data.pkl is all that a file needs. The result must be as good as a rewrite:
 * one that every mode of torch.load and every zip tool accepts. */
#include "zip/patch.h"

#include "formats/shared/storage_ids.h"
#include "formats/torch_zip/torch_zip.h"
#include "zip/layout.h"

static bool storages_are_untouched(const sd_checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->storages.count; i++) {
        const sd_bytes *bytes = checkpoint->storages.items[i]->bytes;
        if (!bytes || bytes->ops || bytes->source != checkpoint->source)
            return false;
    }
    return true;
}

static bool is_named(sd_text name, const char *wanted)
{
    return name.size == strlen(wanted) && strncasecmp(name.data, wanted, name.size) == 0;
}

/* False if a rewrite would mend the container: unpack it, add CRCs, or drop a stray record. */
static bool choose_dropped(bool *dropped, const sd_zip *zip, sd_text folder)
{
    for (size_t i = 0; i < zip->count; i++) {
        const sd_zip_record *record = &zip->records[i];
        if (record->method != SD_ZIP_STORED || (record->crc == 0 && record->size > 0) ||
            record->name.size <= folder.size || !sd_text_starts(record->name, folder) ||
            record->name.data[folder.size] != '/')
            return false;
        /* .format_version promises that the pickle uses the storages in the order of their
         * offsets, which an edit may change. The id is a hash of the old records. */
        sd_text name = sd_text_from(record->name, folder.size + 1);
        dropped[i] = is_named(name, "data.pkl") || is_named(name, ".format_version") ||
                     is_named(name, ".data/serialization_id");
    }
    return true;
}

static sd_status patch_archive(bool *patched, sd_saving *saving, const sd_zip *zip, sd_error *err)
{
    const sd_checkpoint *checkpoint = saving->checkpoint;
    bool *dropped = calloc(zip->count + 1, sizeof *dropped);
    if (!dropped)
        return sd_fail_memory(err);
    sd_pickled pickled = {0};
    sd_status status = SD_OK;
    if (choose_dropped(dropped, zip, checkpoint->folder)) {
        status = sd_pickle_checkpoint(&pickled, saving, SD_FORMAT_ZIP, err);
        *patched = status == SD_OK && pickled.keys_kept &&
                   pickled.storages.count == checkpoint->storages.count;
    }
    if (*patched && !saving->options.dry_run) {
        sd_text pickle = {(const char *)pickled.pickle.data, pickled.pickle.size};
        sd_zip_patch patch = {checkpoint->folder, "data.pkl", pickle, dropped, checkpoint->source};
        status = sd_zip_apply_patch(zip, &patch, &saving->work, err);
    }
    sd_pickled_free(&pickled);
    free(dropped);
    return status;
}

sd_status sd_torch_zip_patch(bool *patched, sd_saving *saving, int fd, sd_error *err)
{
    const sd_checkpoint *checkpoint = saving->checkpoint;
    *patched = false;
    if (!checkpoint->folder.data || !checkpoint->version.data || checkpoint->attachments_dropped ||
        !storages_are_untouched(checkpoint))
        return SD_OK;
    /* The directory is read anew, since this checkpoint may have patched the file before. */
    sd_file_info info = sd_os_fstat(fd);
    if (info.error)
        return sd_fail_system(err, saving->path, "read", info.error);
    sd_source file = {.name = checkpoint->source->name, .size = info.stamp.size, .fd = fd};
    sd_zip zip;
    sd_status status = sd_zip_open(&zip, &file, err);
    /* A comment would follow the end records, which must fit one sector. */
    if (status == SD_OK && zip.comment_size == 0)
        status = patch_archive(patched, saving, &zip, err);
    sd_zip_close(&zip);
    return status;
}
