/* Takes a file by its directory if every record agrees with it, and has it rebuilt otherwise. */
#include "formats/torch_zip/salvage.h"

#include "formats/torch_zip/descriptions.h"
#include "formats/torch_zip/line_ends.h"
#include "zip/inflater.h"
#include "zip/layout.h"
#include "zip/patch.h"

enum { MOST_GAPS = 16 };

typedef struct audit {
    size_t disagreeing;
    bool misnamed;
    bool pickle_whole;
    bool pickle_listed;
    bool compressed;
} audit;

/* Whether a storage's record starts at offset, and no entry has its name. */
static bool is_unlisted_storage(sd_zip_scan *scan, const sd_zip *zip, uint64_t offset)
{
    sd_zip_local local;
    if (!sd_zip_scan_local(scan, offset, &local) ||
        !memmem(local.record.name.data, local.record.name.size, "/data/", strlen("/data/")))
        return false;
    for (size_t i = 0; i < zip->count; i++) {
        if (sd_text_equal(zip->records[i].name, local.record.name))
            return false;
    }
    return true;
}

static audit compare_with_records(sd_zip_scan *scan, const sd_zip *zip)
{
    audit result = {0};
    /* An edit in place leaves records unlisted on purpose, and lists its own pickle first. */
    size_t gaps_to_search = zip->count > 0 && zip->records[0].header_offset == 0 ? MOST_GAPS : 0;
    for (size_t i = 0; i < zip->count; i++) {
        const sd_zip_record *listed = &zip->records[i];
        sd_zip_local local = {0};
        bool agrees = sd_zip_scan_listed(scan, listed, &local);
        result.compressed |=
            listed->method != SD_ZIP_STORED && local.record.method == listed->method;
        result.compressed |= (listed->flags & local.record.flags & SD_ZIP_FLAG_ENCRYPTED) != 0;
        /* The reader needs the settings at once. Storages are checked later, on all cores. */
        if (agrees && sd_is_setting_name(listed->name))
            agrees = sd_local_is_whole(scan, &local);
        result.disagreeing += !agrees;
        result.misnamed |=
            local.record.name.data && !sd_text_equal(local.record.name, listed->name);
        if (agrees && gaps_to_search > 0 &&
            (i + 1 == zip->count || listed[1].header_offset != local.end)) {
            gaps_to_search--;
            result.disagreeing += is_unlisted_storage(scan, zip, local.end);
        }
        if (!result.pickle_listed && sd_is_pickle_name(listed->name)) {
            result.pickle_listed = true;
            result.pickle_whole = agrees && sd_local_is_whole(scan, &local);
        }
    }
    return result;
}

/* libzip unpacks by the directory, so a compressed archive's cannot be rebuilt. */
static void mark_misplaced(sd_zip_scan *scan, sd_zip *zip)
{
    for (size_t i = 0; i < zip->count; i++) {
        if (sd_zip_scan_number(scan, zip->records[i].header_offset, 4) != SD_ZIP_LOCAL_MAGIC)
            zip->records[i].loss = "its record is not where the zip directory says";
    }
}

/* When the end of an edit in place is cut off, readers find the ending of the archive before it. */
static bool hides_edit(sd_zip_scan *scan, const sd_zip *zip)
{
    uint64_t settled;
    if (scan->status == SD_OK)
        scan->status = sd_zip_settled_size(&settled, zip, scan->err);
    if (scan->status != SD_OK || settled < zip->source->size)
        return false;
    uint64_t at = zip->directory_offset + zip->directory_size;
    if (sd_zip_scan_number(scan, at, 4) == SD_ZIP_END64_MAGIC)
        at += SD_ZIP_END64_SIZE + SD_ZIP_LOCATOR_SIZE;
    at += SD_ZIP_END_SIZE + sd_zip_scan_number(scan, at + SD_ZIP_END_SIZE - 2, 2);
    sd_zip_local next;
    return sd_zip_scan_local(scan, at, &next) && sd_is_pickle_name(next.record.name);
}

static bool has_record(const sd_records *records, const char *name)
{
    return sd_map_get(&records->by_name, sd_text_of(name)) != SD_ABSENT;
}

/* We read more kinds of archive than PyTorch does. */
static const char *objection_of_torch(const sd_records *records)
{
    sd_text folder = records->folder;
    if (folder.size == 0 || memchr(folder.data, '/', folder.size - 1))
        return "its records do not lie in one folder at the top of the zip";
    for (size_t i = 0; i < records->zip.count; i++) {
        const sd_zip_record *record = &records->zip.records[i];
        if (!sd_text_starts(record->name, folder))
            return "the zip has records outside the checkpoint's folder";
        if (record->method != SD_ZIP_STORED && record->method != SD_ZIP_DEFLATED)
            return "the zip is compressed by another method than deflate";
    }
    if (!has_record(records, "version") && !has_record(records, ".data/version"))
        return "the zip has no record 'version'";
    return NULL;
}

static sd_status ask_others(const sd_records *records, const sd_checkpoint *checkpoint,
                            sd_error *err)
{
    const sd_source *source = records->zip.source;
    if (source == checkpoint->source)
        checkpoint->salvage->objection = objection_of_torch(records);
    uint64_t settled;
    sd_status status = sd_zip_settled_size(&settled, &records->zip, err);
    if (status == SD_OK && settled < source->size) {
        sd_salvage_note(checkpoint, source, SD_DAMAGE_REMARK,
                        "an edit in place was interrupted and has no effect; run it again");
        return SD_OK;
    }
    char complaint[128];
    if (status == SD_OK)
        status = sd_libzip_opinion(complaint, sizeof complaint, source, records->zip.count, err);
    if (status == SD_OK && complaint[0])
        sd_salvage_note(checkpoint, source, SD_DAMAGE_REMARK,
                        "every record is in place, but libzip's strict check says: %s", complaint);
    return status;
}

sd_status sd_records_salvage(sd_records *records, const sd_checkpoint *checkpoint,
                             sd_source *source, sd_error *err)
{
    *records = (sd_records){.absence = "its record is missing"};
    sd_status status = sd_zip_open(&records->zip, source, err);
    if (status != SD_OK && status != SD_ERR_FORMAT)
        return status;
    bool opens = status == SD_OK;
    status = opens ? SD_OK : sd_restore_line_ends(records, checkpoint, source, err);
    if (status != SD_OK || records->restored)
        return status == SD_OK ? sd_records_index(records, err) : status;
    sd_arena names = {0};
    sd_zip_scan scan = {.source = source, .names = &names, .err = err};
    bool listed = opens && records->zip.count > 0 && !hides_edit(&scan, &records->zip);
    audit found = listed ? compare_with_records(&scan, &records->zip) : (audit){0};
    bool as_listed =
        listed &&
        (found.compressed || (found.disagreeing == 0 && found.pickle_whole == found.pickle_listed));
    if (found.compressed)
        mark_misplaced(&scan, &records->zip);
    if (as_listed && found.misnamed)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE,
                        "a record has another name than the zip directory gives it");
    if (as_listed && records->zip.spans_disks)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE,
                        "its zip directory claims to span several disks");
    sd_arena_free(&names);
    if (!listed)
        records->zip.count = 0;
    status = scan.status;
    if (status == SD_OK && !as_listed)
        status = sd_records_rebuild(records, checkpoint, found.pickle_whole, err);
    if (status == SD_OK)
        status = sd_records_index(records, err);
    if (status != SD_OK || !as_listed)
        return status;
    if (!SD_PUSH(&checkpoint->salvage->listed_zips, source))
        return sd_fail_memory(err);
    sd_source_retain(source);
    records->as_listed = true;
    return ask_others(records, checkpoint, err);
}
