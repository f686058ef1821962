/* A file that gained CRs first loses the one before each LF. Some of those may have been its own,
 * so what is left to do is the same for both directions: to put CRs back. */
#include "formats/torch_zip/line_ends.h"

#include "checkpoint/budget.h"
#include "formats/torch_zip/descriptions.h"
#include "io/line_ends.h"
#include "io/spool.h"
#include "zip/layout.h"
#include "zip/returns.h"
#include "zip/shortened.h"

static const char UNRESTORED[] = "its line ends were converted, and no checksum proves how it was";

typedef struct mender {
    sd_source *source; /* without added CRs */
    sd_shortened_zip zip;
    sd_return_search search;
    size_t *first_places; /* by record: its CRs in search.places, or SD_ABSENT if unknown */
    sd_conversion conversion;
    bool found;
    bool disproved;
} mender;

static uint64_t missing_in(const sd_shortened_record *record)
{
    return record->listed.stored_size - record->size;
}

static sd_bytes bytes_of(const mender *m, const sd_shortened_record *record)
{
    return (sd_bytes){.source = m->source,
                      .offset = record->start,
                      .size = record->size,
                      .crc = record->listed.crc};
}

static sd_status search_record(mender *m, size_t index, sd_error *err)
{
    const sd_shortened_record *record = &m->zip.records.items[index];
    sd_bytes bytes = bytes_of(m, record);
    uint64_t missing = missing_in(record);
    size_t first = m->search.places.count;
    sd_search_result result = SD_SEARCH_OPEN;
    sd_status status = SD_OK;
    if (missing > 0 && bytes.crc != 0 && record->listed.method == SD_ZIP_STORED)
        status = sd_find_returns(&result, &m->search, &bytes, missing, err);
    else if (missing == 1 && record->listed.method == SD_ZIP_DEFLATED)
        status = sd_find_return_in_deflated(&result, &m->search, &bytes, record->listed.size, err);
    m->first_places[index] = missing == 0 || result == SD_SEARCH_FOUND ? first : SD_ABSENT;
    m->found |= result == SD_SEARCH_FOUND;
    m->disproved |= result == SD_SEARCH_DISPROVED;
    return status;
}

/* Without all, it stops at the first record that proves the cause. */
static sd_status search_records(mender *m, sd_arena *names, bool all, sd_error *err)
{
    sd_zip_scan scan = {.source = m->source, .names = names, .err = err};
    sd_zip_find_shortened(&m->zip, &scan);
    m->first_places = calloc(m->zip.records.count + 1, sizeof *m->first_places);
    sd_status status = m->first_places ? scan.status : sd_fail_memory(err);
    for (size_t i = 0; i < m->zip.records.count && status == SD_OK && (all || !m->found); i++)
        status = search_record(m, i, err);
    return status;
}

static sd_status judge_removal(mender *m, sd_error *err)
{
    sd_status status = SD_OK;
    if (!m->found && m->zip.records.count > 0)
        status =
            sd_judge_line_ends(&m->conversion, m->source, m->source->size + m->zip.missing, err);
    bool fits = sd_conversion_proven(m->conversion, true) ||
                (m->zip.entry_mended && m->conversion.evidence != SD_EVIDENCE_NONE);
    if (m->found || (fits && !m->disproved))
        m->conversion.evidence = SD_EVIDENCE_CERTAIN;
    return status;
}

static sd_status examine(mender *m, sd_source *source, sd_arena *names, bool to_mend, sd_error *err)
{
    sd_zip_scan scan = {.source = source, .names = names, .err = err};
    if (!sd_zip_is_displaced(&scan))
        return scan.status;
    uint64_t pairs;
    sd_status status = sd_count_if_all_returns(&pairs, source, err);
    if (status == SD_OK && pairs >= 2) {
        m->conversion = (sd_conversion){SD_EVIDENCE_CERTAIN, .added_returns = true};
        status = to_mend ? sd_remove_returns(&m->source, source, err) : SD_OK;
        return m->source ? search_records(m, names, true, err) : status;
    }
    m->source = sd_source_retain(source);
    if (status == SD_OK)
        status = search_records(m, names, to_mend, err);
    return status == SD_OK ? judge_removal(m, err) : status;
}

static void free_mender(mender *m)
{
    sd_source_release(m->source);
    free(m->zip.records.items);
    free(m->search.places.items);
    free(m->first_places);
}

sd_status sd_blame_line_ends(sd_source *source, sd_status status, sd_error *err)
{
    mender m = {0};
    sd_arena names = {0};
    if (err && examine(&m, source, &names, false, NULL) == SD_OK &&
        m.conversion.evidence == SD_EVIDENCE_CERTAIN)
        status = sd_fail_converted(err, source->name, m.conversion);
    sd_arena_free(&names);
    free_mender(&m);
    return status;
}

/* Gives a record's stored bytes in order, with its CRs. */
typedef struct restorer {
    sd_bytes bytes;
    const uint64_t *places;
    uint64_t places_left;
    uint64_t at;
} restorer;

static sd_status read_restored(restorer *r, uint8_t *buffer, size_t size, sd_error *err)
{
    sd_status status = SD_OK;
    for (size_t done = 0; done < size && status == SD_OK;) {
        size_t part = sd_min(size - done, (r->places_left ? *r->places : r->bytes.size) - r->at);
        status = sd_bytes_read(&r->bytes, r->at, buffer + done, part, err);
        r->at += part;
        done += part;
        if (done < size && r->places_left > 0) {
            buffer[done++] = '\r';
            r->places++;
            r->places_left--;
        }
    }
    return status;
}

/* Both return whether the content has its CRC. */

static bool spool_stored(sd_spool *spool, restorer *r, const sd_zip_record *record)
{
    uint32_t crc = 0;
    for (uint64_t done = 0; done < record->size && spool->status == SD_OK; done += SD_BLOCK_SIZE) {
        size_t size = sd_min(record->size - done, SD_BLOCK_SIZE);
        spool->status = read_restored(r, spool->block, size, spool->err);
        crc = sd_crc(crc, spool->block, size);
        sd_spool_add(spool, size);
    }
    return record->crc == 0 || crc == record->crc;
}

static bool spool_deflated(sd_spool *spool, restorer *r, const sd_zip_record *record)
{
    if (sd_max(record->size, record->stored_size) > SD_LARGEST_MENDED_DEFLATE)
        return false;
    bool matches = false;
    uint8_t *packed = malloc(record->stored_size + record->size + 1);
    spool->status = packed ? read_restored(r, packed, record->stored_size, spool->err)
                           : sd_fail_memory(spool->err);
    if (spool->status == SD_OK)
        spool->status =
            sd_unpacks_to(&matches, (sd_text){(const char *)packed, record->stored_size},
                          packed + record->stored_size, record->size, record->crc, spool->err);
    for (uint64_t done = 0; matches && done < record->size; done += SD_BLOCK_SIZE) {
        size_t size = sd_min(record->size - done, SD_BLOCK_SIZE);
        memcpy(spool->block, packed + record->stored_size + done, size);
        sd_spool_add(spool, size);
    }
    free(packed);
    return matches;
}

static void spool_record(sd_spool *spool, const mender *m, size_t index, sd_zip_record *record)
{
    const sd_shortened_record *found = &m->zip.records.items[index];
    restorer r = {.bytes = bytes_of(m, found), .places_left = missing_in(found)};
    bool whole = m->first_places[index] != SD_ABSENT && !(record->flags & SD_ZIP_FLAG_ENCRYPTED);
    if (whole && r.places_left > 0)
        r.places = m->search.places.items + m->first_places[index];
    record->data_offset = spool->size;
    whole = whole && (record->method == SD_ZIP_STORED     ? spool_stored(spool, &r, record)
                      : record->method == SD_ZIP_DEFLATED ? spool_deflated(spool, &r, record)
                                                          : false);
    record->loss = whole ? NULL : UNRESTORED;
    record->method = SD_ZIP_STORED;
}

static sd_status restore(sd_records *records, const mender *m, const sd_checkpoint *checkpoint,
                         sd_error *err)
{
    sd_zip *zip = &records->zip;
    zip->records = calloc(m->zip.records.count + 1, sizeof *zip->records);
    if (!zip->records)
        return sd_fail_memory(err);
    for (; zip->count < m->zip.records.count; zip->count++)
        zip->records[zip->count] = m->zip.records.items[zip->count].listed;
    sd_status status = sd_check_inflation(checkpoint, m->source, sd_zip_unpacked_size(zip), err);
    if (status != SD_OK)
        return status;
    sd_spool spool = sd_spool_start(m->source->name, err);
    /* A data_offset of 0 would mean that it is unknown. */
    if (spool.status == SD_OK)
        spool.block[0] = 0;
    sd_spool_add(&spool, 1);
    for (size_t i = 0; i < zip->count && spool.status == SD_OK; i++)
        spool_record(&spool, m, i, &zip->records[i]);
    status = sd_spool_finish(&records->restored, &spool, !checkpoint->options.no_mapping);
    zip->source = records->restored;
    return status;
}

static bool has_whole_pickle(const sd_zip *zip)
{
    for (size_t i = 0; i < zip->count; i++) {
        if (sd_is_pickle_name(zip->records[i].name) && !zip->records[i].loss)
            return true;
    }
    return false;
}

static void note_mended(const sd_zip *zip, const mender *m, const sd_checkpoint *checkpoint)
{
    sd_choices names = {0};
    uint64_t returns = 0;
    for (size_t i = 0; i < zip->count; i++) {
        uint64_t missing = zip->records[i].loss ? 0 : missing_in(&m->zip.records.items[i]);
        if (missing > 0)
            sd_choices_add(&names, zip->records[i].name.data, zip->records[i].name.size);
        returns += missing;
    }
    sd_salvage_note_conversion(checkpoint, zip->source, m->conversion);
    if (m->conversion.added_returns)
        sd_salvage_note(checkpoint, zip->source, SD_DAMAGE_STRUCTURE,
                        "a repair takes the added CRs out again");
    if (returns > 0)
        sd_salvage_note(checkpoint, zip->source, SD_DAMAGE_STRUCTURE,
                        "the checksums prove where %" PRIu64 " %s stood, so a repair mends %s",
                        returns, returns == 1 ? "CR" : "CRs", sd_choices_text(&names, "'"));
    if (m->zip.has_comment)
        sd_salvage_note(checkpoint, zip->source, SD_DAMAGE_LOST, "the zip archive's comment");
}

sd_status sd_restore_line_ends(sd_records *records, const sd_checkpoint *checkpoint,
                               sd_source *source, sd_error *err)
{
    mender m = {0};
    sd_status status = examine(&m, source, &records->names, true, err);
    if (status == SD_OK && m.conversion.evidence == SD_EVIDENCE_CERTAIN) {
        records->mended = true;
        sd_zip_close(&records->zip);
        status = restore(records, &m, checkpoint, err);
        if (status == SD_OK && has_whole_pickle(&records->zip))
            note_mended(&records->zip, &m, checkpoint);
        else if (status == SD_OK)
            status = sd_fail_converted_file(err, checkpoint, source, m.conversion);
    }
    free_mender(&m);
    return status;
}
