/* A save gives data without a checksum a fresh one, after which nothing would show the damage. */
#include "query/check.h"
#include "query/records.h"
#include "query/zero_tail.h"
#include "zip/layout.h"
#include "zip/scan.h"

static sd_status check_zero_tails(const sd_checkpoint *checkpoint, sd_error *err)
{
    sd_zero_tails tails;
    sd_status status = sd_find_zero_tails(&tails, checkpoint, checkpoint->root, err);
    for (size_t i = 0; i < tails.count && status == SD_OK; i++) {
        const sd_zero_tail *tail = &tails.items[i];
        if (tail->suspicious)
            status =
                sd_fail_damaged(err, tail->source->name,
                                "damaged: it ends in %" PRIu64 " zero bytes" SD_SUSPICIOUS_ZEROS
                                ", as after a crash or an unfinished download",
                                tail->source->size - tail->start);
    }
    free(tails.items);
    return status;
}

/* Without CRCs, only the header and the descriptor around a record show what overwrote it. */
static sd_status check_frames(sd_source *source, sd_error *err)
{
    sd_zip zip;
    sd_arena names = {0};
    sd_zip_scan scan = {.source = source, .names = &names, .err = err};
    scan.status = sd_zip_open(&zip, source, err);
    for (size_t i = 0; i < zip.count && scan.status == SD_OK; i++) {
        const sd_zip_record *record = &zip.records[i];
        sd_zip_local local;
        if (record->crc == 0 && record->size > 0 && record->method == SD_ZIP_STORED &&
            !sd_zip_scan_listed(&scan, record, &local) && scan.status == SD_OK)
            scan.status = sd_fail_damaged(
                err, source->name, "damaged: its zip directory and the record '%.*s' disagree",
                (int)record->name.size, record->name.data);
    }
    sd_arena_free(&names);
    sd_zip_close(&zip);
    return scan.status;
}

static bool lacks_checksums(const sd_checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->storages.count; i++) {
        const sd_bytes *bytes = checkpoint->storages.items[i]->bytes;
        if (bytes && !bytes->ops && !bytes->has_crc && !bytes->origin && bytes->size > 0)
            return true;
    }
    return false;
}

sd_status sd_checkpoint_check_visible(const sd_checkpoint *checkpoint, sd_error *err)
{
    if (checkpoint->repaired || !lacks_checksums(checkpoint))
        return SD_OK;
    sd_sources zips = {0};
    sd_status status =
        sd_zip_files(&zips, checkpoint) ? check_zero_tails(checkpoint, err) : sd_fail_memory(err);
    for (size_t i = 0; i < zips.count && status == SD_OK; i++)
        status = check_frames(zips.items[i], err);
    free(zips.items);
    return status;
}
