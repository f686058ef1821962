/* Weighs the descriptions of each record, and makes a directory of those that hold.
 *
 * A CRC proves that a record is whole, but not which save wrote it. Where two saves overwrote each
 * other, the directory is one's and tells them apart: a record that matches only its own
 * descriptor is the other's. One save is kept, and the other's records are doubtful. */
#include "formats/torch_zip/descriptions.h"
#include "formats/torch_zip/salvage.h"
#include "view/view.h"
#include "zip/layout.h"

#include <inttypes.h>

typedef enum origin { NOWHERE, LISTED_SAVE, OTHER_SAVE, UNLISTED } origin;

typedef struct decision {
    origin origin;
    sd_zip_record record;
} decision;

static decision lost(const sd_description *description, const char *reason)
{
    return (decision){NOWHERE, {.name = description->name, .loss = reason}};
}

static bool is_as_listed(const sd_zip_local *found, const sd_zip_record *listed, int64_t moved)
{
    return found->closed && found->record.size == listed->size &&
           found->record.crc == listed->crc &&
           (listed->crc != 0 || listed->size == 0 ||
            found->record.header_offset == listed->header_offset ||
            found->record.header_offset == listed->header_offset + (uint64_t)moved);
}

/* The CRCs of two saves are hardly ever this close, so the directory's is a damaged copy. */
static bool differ_in_a_byte(uint32_t a, uint32_t b)
{
    int different = 0;
    for (uint32_t bits = a ^ b; bits; bits >>= 8)
        different += (bits & 0xFF) != 0;
    return a != 0 && different <= 1;
}

/* Its header or descriptor is gone. The data would start after the one, or end before the next
 * record, with or without a descriptor between. */
static decision find_by_checksum(sd_descriptions *descriptions, const sd_description *description)
{
    sd_zip_record record = description->listed;
    uint64_t latest = description->next_listed - record.size;
    uint64_t moved = latest + (uint64_t)descriptions->moved;
    uint64_t places[] = {description->found_count ? description->found[0].record.data_offset : 0,
                         latest - 16,
                         latest - 24,
                         latest,
                         moved - 16,
                         moved - 24,
                         moved};
    size_t count = descriptions->moved ? SD_COUNT_OF(places) : SD_COUNT_OF(places) - 3;
    for (size_t i = 0; i < count && record.crc != 0; i++) {
        uint32_t crc;
        record.data_offset = places[i];
        if (places[i] > 0 && (i == 0 || places[i] != places[0]) &&
            sd_zip_scan_crc(&descriptions->scan, places[i], record.size, &crc) && crc == record.crc)
            return (decision){LISTED_SAVE, record};
    }
    return lost(description,
                descriptions->moved < 0 ? SD_LOSS_GAP : "its record is overwritten or destroyed");
}

static decision rule_on_listed(sd_descriptions *descriptions, const sd_description *description)
{
    for (size_t i = 0; i < description->found_count; i++) {
        if (is_as_listed(&description->found[i], &description->listed, descriptions->moved))
            return (decision){LISTED_SAVE, description->found[i].record};
    }
    const sd_zip_local *found = &description->found[0];
    if (!found->closed || (found->record.crc == 0 && description->listed.crc != 0) ||
        !sd_local_is_whole(&descriptions->scan, found))
        return find_by_checksum(descriptions, description);
    bool same_save = differ_in_a_byte(found->record.crc, description->listed.crc);
    return (decision){same_save ? LISTED_SAVE : OTHER_SAVE, found->record};
}

static decision rule_on(sd_descriptions *descriptions, const sd_description *description)
{
    if (description->listed.name.data)
        return rule_on_listed(descriptions, description);
    const sd_zip_local *found = description->found;
    const sd_storage *storage = sd_described_storage(descriptions, description->name);
    if (!found->closed) {
        bool cut =
            storage && !descriptions->directory_ends &&
            !sd_source_has(descriptions->scan.source, found->record.data_offset, storage->size);
        return lost(description, cut ? SD_LOSS_CUT : "its record is overwritten or destroyed");
    }
    decision result = {UNLISTED, found->record};
    if (description->shifted)
        result.record.doubt = "it is out of place, and may belong to another save";
    else if (found[1].closed && found[1].record.crc != found->record.crc)
        result.record.doubt = "two different records have its name";
    return result;
}

/* Storages are checked later and on all cores; the few other records are checked here. */
static void check_now(sd_descriptions *descriptions, const sd_description *description,
                      decision *decided)
{
    sd_zip_local local = {.record = decided->record, .closed = decided->origin != NOWHERE};
    if (sd_local_is_whole(&descriptions->scan, &local))
        return;
    *decided = lost(description, SD_LOSS_CHECKSUM);
    decided->record.size =
        description->listed.name.data ? description->listed.size : local.record.size;
}

/* Since PyTorch 2.1 a save ends with a record whose last 20 digits are a hash of the CRCs before
 * it. If that is right, all records are from one save, whatever the directory says. */
static bool is_one_save(sd_descriptions *descriptions)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < descriptions->order.count; i++) {
        const sd_zip_record *record =
            &descriptions->list.items[descriptions->order.items[i]].found[0].record;
        char id[40];
        uint64_t stated;
        if (sd_text_ends(record->name, "/.data/serialization_id"))
            return record->size == sizeof id &&
                   sd_source_read(descriptions->scan.source, record->data_offset, id, sizeof id,
                                  NULL) == SD_OK &&
                   sd_text_to_number((sd_text){id + 20, 20}, &stated) && stated == hash;
        if (record->flags & SD_ZIP_FLAG_DESCRIPTOR)
            hash ^= record->crc + UINT64_C(0x9e3779b9) + (hash << 6) + (hash >> 2);
    }
    return false;
}

/* One entry alone that differs from its whole record may be what is damaged. */
static void forgive_lone_entry(sd_descriptions *descriptions, decision *decisions)
{
    size_t lone = SD_ABSENT;
    for (size_t i = 0; i < descriptions->list.count; i++) {
        if (decisions[i].origin == OTHER_SAVE && lone != SD_ABSENT)
            return;
        lone = decisions[i].origin == OTHER_SAVE ? i : lone;
    }
    if (lone == SD_ABSENT || decisions[lone].record.crc == 0)
        return;
    const sd_zip_record *listed = &descriptions->list.items[lone].listed;
    if (listed->crc == 0 || listed->size != listed->stored_size || is_one_save(descriptions))
        decisions[lone].origin = LISTED_SAVE;
}

typedef struct census {
    uint64_t bytes[UNLISTED + 1]; /* of storages, by origin */
    bool shifted;
    bool listed_fits; /* the directory's sizes are the pickle's */
} census;

static census count_origins(const sd_descriptions *descriptions, const decision *decisions)
{
    census result = {.listed_fits = true};
    for (size_t i = 0; i < descriptions->list.count; i++) {
        const sd_description *description = &descriptions->list.items[i];
        const sd_storage *storage = sd_described_storage(descriptions, description->name);
        if (!storage)
            continue;
        result.bytes[decisions[i].origin] += storage->size;
        result.shifted |= description->shifted && decisions[i].origin == UNLISTED;
        result.listed_fits &=
            description->listed.name.data && description->listed.size == storage->size;
    }
    return result;
}

/* Returns whether the file holds two saves. */
static bool choose_save(const sd_descriptions *descriptions, decision *decisions,
                        const sd_checkpoint *checkpoint)
{
    census all = count_origins(descriptions, decisions);
    origin of_pickle = decisions[descriptions->pickle].origin;
    bool told_apart = of_pickle == OTHER_SAVE || all.bytes[OTHER_SAVE] > 0;
    if (!told_apart && !all.shifted)
        return false;
    bool listed_usable = of_pickle != OTHER_SAVE || all.listed_fits;
    origin kept =
        listed_usable && all.bytes[LISTED_SAVE] >= all.bytes[OTHER_SAVE] ? LISTED_SAVE : OTHER_SAVE;
    for (size_t i = 0; i < descriptions->list.count; i++) {
        sd_zip_record *record = &decisions[i].record;
        if (record->loss || record->size == 0 || !sd_described_storage(descriptions, record->name))
            continue;
        if (record->crc == 0)
            record->doubt = SD_DOUBT_OVERWRITTEN;
        else if (told_apart && decisions[i].origin != kept)
            record->doubt = "it is whole, but may come from the other save";
    }
    if (told_apart && of_pickle != kept && decisions[descriptions->pickle].record.crc != 0)
        sd_salvage_note(checkpoint, descriptions->scan.source, SD_DAMAGE_DOUBTFUL,
                        "values that are not tensors, such as an epoch, may come from another "
                        "save than the intact tensors");
    return true;
}

static void note_damage(const sd_descriptions *descriptions, const sd_checkpoint *checkpoint,
                        bool listed, bool two_saves)
{
    const sd_source *source = descriptions->scan.source;
    if (two_saves)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE,
                        "it holds parts of two saves, as when two ranks write to one path");
    else if (descriptions->save_follows)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE,
                        "it holds one save after another, as when a file is opened to append");
    else if (descriptions->moved)
        sd_salvage_note_gap(checkpoint, source, descriptions->moved);
    else if (listed)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE,
                        "its zip directory and its records disagree");
    else if (descriptions->directory_ends)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE,
                        "its zip directory is damaged, cut off or not at its end");
    else
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE,
                        "cut off: it has no whole zip directory (%" PRIu64 " bytes are there)",
                        source->size);
    if (descriptions->save_follows)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_LOST, "all that follows the first save");
    if (descriptions->edit_lost)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_LOST,
                        "an edit in place is lost; keys and devices are as before it");
}

static sd_status check_pickle(const sd_descriptions *descriptions, const decision *decisions,
                              sd_error *err)
{
    const sd_source *source = descriptions->scan.source;
    const sd_node *class =
        descriptions->described ? sd_class_of(descriptions->described->root) : NULL;
    if (descriptions->compressed)
        return sd_fail_damaged(
            err, source->name,
            "a compressed zip whose directory is cut off or damaged; zip -FF may rebuild that");
    if (sd_is(class, SD_NODE_GLOBAL) && sd_text_starts(*class->module, sd_text_of("__torch__")))
        return sd_fail_damaged(err, source->name,
                               "a TorchScript archive that is cut off or damaged");
    if (descriptions->pickle != SD_ABSENT && decisions[descriptions->pickle].origin != NOWHERE)
        return SD_OK;
    bool whole = descriptions->directory_ends ||
                 (descriptions->pickle != SD_ABSENT &&
                  descriptions->list.items[descriptions->pickle].found->closed);
    return sd_fail_damaged(err, source->name, "%s its pickle, which names the tensors",
                           whole ? "damaged in" : "cut off before the end of");
}

/* Whether a name is only a damaged copy of another: the directory puts another name where it lies,
 * or puts it where one of PyTorch's own records lies. */
static bool is_misspelled(sd_descriptions *descriptions, const sd_description *description,
                          const decision *decided, const sd_map *listed_offsets)
{
    sd_zip_local there;
    if (!description->listed.name.data) {
        const uint64_t *offset = &description->found[0].record.header_offset;
        return sd_map_find(listed_offsets, (sd_text){(const char *)offset, sizeof *offset}) ||
               (decided->origin == NOWHERE && descriptions->directory_ends);
    }
    return description->found_count == 0 &&
           sd_zip_scan_local(&descriptions->scan, description->listed.header_offset, &there) &&
           (sd_described_storage(descriptions, there.record.name) ||
            sd_is_setting_name(there.record.name) || sd_is_pickle_name(there.record.name));
}

/* What an edit or another save left behind, and what lay within a tensor. */
static bool is_stray(const sd_descriptions *descriptions, const sd_description *description,
                     bool two_saves)
{
    sd_text name = description->name;
    if (two_saves && memmem(name.data, name.size, "/data/", strlen("/data/")))
        return true;
    if (description->found_count == 0)
        return !description->listed.name.data || sd_is_pickle_name(name);
    return !description->listed.name.data && (descriptions->edited || description->shifted);
}

static void list_offsets(sd_map *offsets, sd_descriptions *descriptions)
{
    for (size_t i = 0; i < descriptions->list.count; i++) {
        const sd_zip_record *listed = &descriptions->list.items[i].listed;
        sd_text key = {(const char *)&listed->header_offset, sizeof listed->header_offset};
        if (listed->name.data && !sd_map_put(offsets, key, 0) && descriptions->scan.status == SD_OK)
            descriptions->scan.status = sd_fail_memory(descriptions->scan.err);
    }
}

/* Keeps the pickle, its storages and the save's other records, whole or lost. Of a lost setting
 * only the size is left, which tells a byte order. */
static void keep_records(sd_descriptions *descriptions, decision *decisions, sd_zip *zip,
                         bool two_saves)
{
    sd_map listed_offsets = {0};
    list_offsets(&listed_offsets, descriptions);
    for (size_t i = 0; i < descriptions->list.count; i++) {
        const sd_description *description = &descriptions->list.items[i];
        bool needed =
            i == descriptions->pickle || sd_described_storage(descriptions, description->name);
        if (!needed && (is_stray(descriptions, description, two_saves) ||
                        is_misspelled(descriptions, description, &decisions[i], &listed_offsets)))
            continue;
        if (!needed)
            check_now(descriptions, description, &decisions[i]);
        sd_zip_record *record = &zip->records[zip->count++];
        *record = decisions[i].record;
        record->method = SD_ZIP_STORED;
        record->flags = 0;
    }
    sd_map_free(&listed_offsets);
}

static void find_comment(sd_zip *zip, sd_descriptions *descriptions)
{
    sd_zip_scan *scan = &descriptions->scan;
    uint64_t at = descriptions->ending;
    if (!at || descriptions->edited || descriptions->edit_lost || descriptions->save_follows)
        return;
    if (sd_zip_scan_number(scan, at, 4) == SD_ZIP_END64_MAGIC)
        at += SD_ZIP_END64_SIZE + SD_ZIP_LOCATOR_SIZE;
    if (sd_zip_scan_number(scan, at, 4) != SD_ZIP_END_MAGIC ||
        !sd_source_has(scan->source, at, SD_ZIP_END_SIZE))
        return;
    zip->comment_offset = at + SD_ZIP_END_SIZE;
    zip->comment_size = sd_min(sd_zip_scan_number(scan, zip->comment_offset - 2, 2),
                               scan->source->size - zip->comment_offset);
}

static sd_status rule_on_all(sd_descriptions *descriptions, sd_records *records,
                             const sd_checkpoint *checkpoint, bool listed, sd_error *err)
{
    sd_zip *zip = &records->zip;
    decision *decisions = calloc(descriptions->list.count + 1, sizeof *decisions);
    zip->records = calloc(descriptions->list.count + 1, sizeof *zip->records);
    if (!decisions || !zip->records) {
        free(decisions);
        return sd_fail_memory(err);
    }
    for (size_t i = 0; i < descriptions->list.count; i++) {
        decisions[i] = rule_on(descriptions, &descriptions->list.items[i]);
        if (i == descriptions->pickle)
            check_now(descriptions, &descriptions->list.items[i], &decisions[i]);
    }
    sd_status status = descriptions->scan.status;
    if (status == SD_OK)
        status = check_pickle(descriptions, decisions, err);
    if (status == SD_OK) {
        forgive_lone_entry(descriptions, decisions);
        bool two_saves = choose_save(descriptions, decisions, checkpoint);
        note_damage(descriptions, checkpoint, listed, two_saves);
        keep_records(descriptions, decisions, zip, two_saves);
        if (!zip->comment_offset && !two_saves)
            find_comment(zip, descriptions);
        status = descriptions->scan.status;
    }
    records->mended = true;
    if (!listed && !descriptions->directory_ends)
        records->absence = SD_LOSS_CUT;
    free(decisions);
    return status;
}

sd_status sd_records_rebuild(sd_records *records, const sd_checkpoint *checkpoint, bool trusted,
                             sd_error *err)
{
    sd_zip *zip = &records->zip;
    sd_source *source = zip->source;
    bool listed = zip->count > 0;
    sd_zip_scan scan = {.source = source, .names = &records->names, .err = err};
    sd_descriptions descriptions;
    sd_status status =
        sd_descriptions_collect(&descriptions, scan, trusted ? zip : NULL, &checkpoint->options);
    sd_zip rebuilt = {.source = source,
                      .directory_offset = source->size,
                      .comment_offset = trusted ? zip->comment_offset : 0,
                      .comment_size = trusted ? zip->comment_size : 0};
    sd_zip_close(zip);
    *zip = rebuilt;
    if (status == SD_OK)
        status = rule_on_all(&descriptions, records, checkpoint, listed, err);
    sd_descriptions_free(&descriptions);
    return status;
}
