/* Weighs the claims on each record, and makes a directory of those that hold.
 *
 * A CRC proves that a record is whole, but not which save wrote it. Where two saves overwrote each
 * other, the directory is one's and tells them apart: a record that matches only its own
 * descriptor is the other's. One save is kept, and the other's records are doubtful. */
#include "formats/torch_zip/claims.h"
#include "formats/torch_zip/salvage.h"
#include "model/view.h"
#include "zip/layout.h"

#include <inttypes.h>

typedef enum origin { NOWHERE, LISTED_SAVE, OTHER_SAVE, UNLISTED } origin;

typedef struct ruling {
    origin origin;
    sd_zip_record record;
} ruling;

static ruling lost(const sd_claim *claim, const char *reason)
{
    return (ruling){NOWHERE, {.name = claim->name, .loss = reason}};
}

static bool is_as_listed(const sd_zip_local *found, const sd_zip_record *listed)
{
    return found->closed && found->record.size == listed->size &&
           found->record.crc == listed->crc &&
           (listed->crc != 0 || listed->size == 0 ||
            found->record.header_offset == listed->header_offset);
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
static ruling find_by_checksum(sd_claims *claims, const sd_claim *claim)
{
    sd_zip_record record = claim->listed;
    uint64_t latest = claim->next_listed - record.size;
    uint64_t places[] = {claim->found_count ? claim->found[0].record.data_offset : 0, latest - 16,
                         latest - 24, latest};
    for (size_t i = 0; i < SD_COUNT_OF(places) && record.crc != 0; i++) {
        uint32_t crc;
        record.data_offset = places[i];
        if (places[i] > record.header_offset && (i == 0 || places[i] != places[0]) &&
            sd_zip_scan_crc(&claims->scan, places[i], record.size, &crc) && crc == record.crc)
            return (ruling){LISTED_SAVE, record};
    }
    return lost(claim, "its record is overwritten or destroyed");
}

static ruling rule_on_listed(sd_claims *claims, const sd_claim *claim)
{
    for (size_t i = 0; i < claim->found_count; i++) {
        if (is_as_listed(&claim->found[i], &claim->listed))
            return (ruling){LISTED_SAVE, claim->found[i].record};
    }
    const sd_zip_local *found = &claim->found[0];
    if (!found->closed || (found->record.crc == 0 && claim->listed.crc != 0) ||
        !sd_local_is_whole(&claims->scan, found))
        return find_by_checksum(claims, claim);
    bool same_save = differ_in_a_byte(found->record.crc, claim->listed.crc);
    return (ruling){same_save ? LISTED_SAVE : OTHER_SAVE, found->record};
}

static ruling rule_on(sd_claims *claims, const sd_claim *claim)
{
    if (claim->listed.name.data)
        return rule_on_listed(claims, claim);
    const sd_zip_local *found = claim->found;
    const sd_storage *storage = sd_claims_storage(claims, claim->name);
    if (!found->closed) {
        bool cut = storage &&
                   !sd_source_has(claims->scan.source, found->record.data_offset, storage->size);
        return lost(claim, cut ? SD_LOSS_CUT : "its record is overwritten or destroyed");
    }
    ruling result = {UNLISTED, found->record};
    if (claim->shifted)
        result.record.doubt = "it is out of place, and may belong to another save";
    else if (found[1].closed && found[1].record.crc != found->record.crc)
        result.record.doubt = "two different records have its name";
    return result;
}

/* Storages are checked later and on all cores; the few other records are checked here. */
static void check_now(sd_claims *claims, const sd_claim *claim, ruling *ruled)
{
    sd_zip_local local = {.record = ruled->record, .closed = ruled->origin != NOWHERE};
    if (sd_local_is_whole(&claims->scan, &local))
        return;
    *ruled = lost(claim, SD_LOSS_CHECKSUM);
    ruled->record.size = claim->listed.name.data ? claim->listed.size : local.record.size;
}

typedef struct census {
    uint64_t bytes[UNLISTED + 1]; /* of storages, by origin */
    bool shifted;
    bool listed_fits; /* the directory's sizes are the pickle's */
} census;

static census count_origins(const sd_claims *claims, const ruling *rulings)
{
    census result = {.listed_fits = true};
    for (size_t i = 0; i < claims->list.count; i++) {
        const sd_claim *claim = &claims->list.items[i];
        const sd_storage *storage = sd_claims_storage(claims, claim->name);
        if (!storage)
            continue;
        result.bytes[rulings[i].origin] += storage->size;
        result.shifted |= claim->shifted && rulings[i].origin == UNLISTED;
        result.listed_fits &= claim->listed.name.data && claim->listed.size == storage->size;
    }
    return result;
}

/* Returns whether the file holds two saves. */
static bool choose_save(const sd_claims *claims, ruling *rulings, const sd_checkpoint *checkpoint)
{
    census all = count_origins(claims, rulings);
    origin of_pickle = rulings[claims->pickle].origin;
    bool told_apart = of_pickle == OTHER_SAVE || all.bytes[OTHER_SAVE] > 0;
    if (!told_apart && !all.shifted)
        return false;
    bool listed_usable = of_pickle != OTHER_SAVE || all.listed_fits;
    origin kept =
        listed_usable && all.bytes[LISTED_SAVE] >= all.bytes[OTHER_SAVE] ? LISTED_SAVE : OTHER_SAVE;
    for (size_t i = 0; i < claims->list.count; i++) {
        sd_zip_record *record = &rulings[i].record;
        if (record->loss || record->size == 0 || !sd_claims_storage(claims, record->name))
            continue;
        if (record->crc == 0)
            record->doubt = SD_DOUBT_OVERWRITTEN;
        else if (told_apart && rulings[i].origin != kept)
            record->doubt = "it is whole, but may come from the other save";
    }
    if (told_apart && of_pickle != kept && rulings[claims->pickle].record.crc != 0)
        sd_salvage_note(checkpoint, claims->scan.source, SD_DAMAGE_DOUBTFUL,
                        "values that are not tensors, such as an epoch, may come from another "
                        "save than the intact tensors");
    return true;
}

static void note_damage(const sd_claims *claims, const sd_checkpoint *checkpoint, bool listed,
                        bool two_saves)
{
    const sd_source *source = claims->scan.source;
    if (two_saves)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE,
                        "it holds parts of two saves, as when two ranks write to one path");
    else if (claims->save_follows)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE,
                        "it holds one save after another, as when a file is opened to append");
    else if (listed)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE,
                        "its zip directory and its records disagree");
    else if (claims->directory_ends)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE,
                        "the end of its zip directory is damaged or cut off");
    else
        sd_salvage_note(checkpoint, source, SD_DAMAGE_STRUCTURE,
                        "cut off: it has no whole zip directory (%" PRIu64 " bytes are there)",
                        source->size);
    if (claims->save_follows)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_LOST, "all that follows the first save");
    if (claims->edit_lost)
        sd_salvage_note(checkpoint, source, SD_DAMAGE_LOST,
                        "an edit in place is lost; keys and devices are as before it");
}

static sd_status check_pickle(const sd_claims *claims, const ruling *rulings, sd_error *err)
{
    const sd_source *source = claims->scan.source;
    const sd_node *class = claims->described ? sd_class_of(claims->described->root) : NULL;
    if (claims->compressed)
        return sd_fail_damaged(
            err, source->name,
            "a compressed zip whose directory is cut off or damaged; zip -FF may rebuild that");
    if (sd_is(class, SD_NODE_GLOBAL) && sd_text_starts(*class->module, sd_text_of("__torch__")))
        return sd_fail_damaged(err, source->name,
                               "a TorchScript archive that is cut off or damaged");
    if (claims->pickle != SD_ABSENT && rulings[claims->pickle].origin != NOWHERE)
        return SD_OK;
    bool whole = claims->directory_ends ||
                 (claims->pickle != SD_ABSENT && claims->list.items[claims->pickle].found->closed);
    return sd_fail_damaged(err, source->name, "%s its pickle, which names the tensors",
                           whole ? "damaged in" : "cut off before the end of");
}

/* Whether a name is only a damaged copy of another: a whole directory lacks it, or puts it where
 * one of PyTorch's own records lies. */
static bool is_misspelled(sd_claims *claims, const sd_claim *claim)
{
    sd_zip_local there;
    if (!claim->listed.name.data)
        return claims->directory_ends;
    return claim->found_count == 0 &&
           sd_zip_scan_local(&claims->scan, claim->listed.header_offset, &there) &&
           (sd_claims_storage(claims, there.record.name) || sd_is_setting_name(there.record.name) ||
            sd_is_pickle_name(there.record.name));
}

/* Keeps the pickle, its storages and other whole records. Of a lost setting only the size is left,
 * which tells a byte order. */
static void keep_records(sd_claims *claims, ruling *rulings, sd_zip *zip,
                         const sd_checkpoint *checkpoint)
{
    for (size_t i = 0; i < claims->list.count; i++) {
        const sd_claim *claim = &claims->list.items[i];
        bool needed = i == claims->pickle || sd_claims_storage(claims, claim->name);
        if (!needed && memmem(claim->name.data, claim->name.size, "/data/", strlen("/data/")))
            continue;
        if (!needed && is_misspelled(claims, claim))
            continue;
        if (!needed)
            check_now(claims, claim, &rulings[i]);
        if (!needed && rulings[i].record.loss && !sd_is_setting_name(claim->name))
            sd_salvage_note(checkpoint, claims->scan.source, SD_DAMAGE_LOST,
                            "the record '%s', which the pickle does not use, is damaged",
                            claim->name.data);
        sd_zip_record *record = &zip->records[zip->count++];
        *record = rulings[i].record;
        record->method = SD_ZIP_STORED;
        record->flags = 0;
    }
}

static sd_status rule_on_all(sd_claims *claims, sd_records *records,
                             const sd_checkpoint *checkpoint, bool listed, sd_error *err)
{
    sd_zip *zip = &records->zip;
    ruling *rulings = calloc(claims->list.count + 1, sizeof *rulings);
    zip->records = calloc(claims->list.count + 1, sizeof *zip->records);
    if (!rulings || !zip->records) {
        free(rulings);
        return sd_fail_memory(err);
    }
    for (size_t i = 0; i < claims->list.count; i++) {
        rulings[i] = rule_on(claims, &claims->list.items[i]);
        if (i == claims->pickle)
            check_now(claims, &claims->list.items[i], &rulings[i]);
    }
    sd_status status = claims->scan.status;
    if (status == SD_OK)
        status = check_pickle(claims, rulings, err);
    if (status == SD_OK) {
        note_damage(claims, checkpoint, listed, choose_save(claims, rulings, checkpoint));
        keep_records(claims, rulings, zip, checkpoint);
        status = claims->scan.status;
    }
    records->mended = true;
    if (!listed && !claims->directory_ends)
        records->absence = SD_LOSS_CUT;
    free(rulings);
    return status;
}

sd_status sd_records_rebuild(sd_records *records, const sd_checkpoint *checkpoint, bool trusted,
                             sd_error *err)
{
    sd_zip *zip = &records->zip;
    sd_source *source = zip->source;
    bool listed = zip->count > 0;
    sd_zip_scan scan = {.source = source, .names = &records->names, .err = err};
    sd_claims claims;
    sd_status status = sd_claims_collect(&claims, scan, trusted ? zip : NULL, &checkpoint->options);
    sd_zip_close(zip);
    *zip = (sd_zip){.source = source, .directory_offset = source->size};
    if (status == SD_OK)
        status = rule_on_all(&claims, records, checkpoint, listed, err);
    sd_claims_free(&claims);
    return status;
}
