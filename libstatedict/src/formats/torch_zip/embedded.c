/* A tensor may hold the bytes of another torch.save, with records of the same names. A walk passes
 * over it with its tensor, but after damage it searches, and may then come upon them. */
#include "formats/torch_zip/descriptions.h"
#include "zip/layout.h"

enum { LONGEST_DESCRIPTOR = 24, ZIP64_EXTRA = 32, SETTING_COUNT = 3, PAGE = 4096, LARGE = 1 << 20 };

uint64_t sd_skip_embedded(sd_zip_scan *scan, sd_zip_local first, bool *search_failed)
{
    uint64_t at = first.record.header_offset;
    for (sd_zip_local local; sd_zip_scan_local(scan, at, &local); at = local.end) {
        if (!local.closed && !*search_failed) {
            sd_zip_close_anywhere(scan, &local);
            *search_failed = !local.closed;
        }
        if (!local.closed)
            return at + 1;
    }
    for (sd_zip_record entry; sd_zip_scan_entry(scan, at, &entry, &at);)
        continue;
    return at;
}

/* What the walk found of the record that an entry describes, or NULL. */
static const sd_zip_record *found_as(const sd_descriptions *descriptions,
                                     const sd_zip_record *entry)
{
    size_t index = sd_map_get(&descriptions->by_name, entry->name);
    const sd_description *description =
        index == SD_ABSENT ? NULL : &descriptions->list.items[index];
    for (size_t i = description ? description->found_count : 0; i > 0; i--) {
        const sd_zip_local *found = &description->found[i - 1];
        if (found->closed && found->record.crc == entry->crc && found->record.size == entry->size)
            return &found->record;
    }
    return NULL;
}

/* An embedded archive counts its offsets from its own start, so they are all wrong. Those of the
 * file itself are too, if bytes went or came, but then it lists the file's pickle. */
sd_entry_run sd_examine_entries(sd_descriptions *descriptions, uint64_t offset, bool within_record)
{
    sd_entry_run run = {.end = offset, .first_record = UINT64_MAX};
    bool lists_pickle = false;
    bool lists_in_place = false;
    bool last_in_place = false;
    for (sd_zip_record entry; sd_zip_scan_entry(&descriptions->scan, run.end, &entry, &run.end);) {
        const sd_zip_record *found = found_as(descriptions, &entry);
        bool in_place = found && found->header_offset == entry.header_offset;
        last_in_place = in_place && found->data_offset + found->size + LONGEST_DESCRIPTOR >= offset;
        lists_pickle |= in_place && sd_is_pickle_name(entry.name);
        lists_in_place |= in_place && !sd_is_setting_name(entry.name);
        /* Settings are alike in all saves, so one that is found may be the file's own. */
        if (!found || in_place || sd_is_setting_name(entry.name))
            continue;
        int64_t moved = (int64_t)(found->header_offset - entry.header_offset);
        if (moved != run.moved) {
            run.moved = moved;
            run.first_record = found->header_offset;
        }
    }
    uint64_t claimed;
    run.has_ending = sd_zip_scan_ending(&descriptions->scan, run.end, &claimed);
    /* Where the last record is in place, it is the end record that is wrong. */
    int64_t moved = last_in_place && !within_record ? 0 : (int64_t)(run.end - claimed);
    if (run.has_ending && moved != run.moved) {
        run.moved = moved;
        run.first_record = UINT64_MAX;
    }
    run.is_own = lists_pickle || (run.has_ending ? moved == 0 : lists_in_place && !within_record);
    return run;
}

/* PyTorch writes the pickle, a few settings, and then the storages in the order of the pickle, or
 * in early releases in that of their keys. A header pads its data to the alignment, at which the
 * pickle's data starts. Our own writer may pad a large record to a page. */
bool sd_is_out_of_place(const sd_descriptions *descriptions, const sd_storage *storage,
                        const sd_zip_record *record)
{
    const sd_zip_local *pickle = descriptions->list.items[descriptions->pickle].found;
    uint64_t frame = SD_ZIP_LOCAL_SIZE + record->name.size + ZIP64_EXTRA + LONGEST_DESCRIPTOR +
                     pickle->record.data_offset - pickle->record.header_offset;
    uint64_t offset = record->header_offset;
    uint64_t earliest = 0;
    uint64_t latest = pickle->end + SETTING_COUNT * frame;
    for (size_t i = 0; i < descriptions->described->storages.count; i++) {
        const sd_storage *other = descriptions->described->storages.items[i];
        uint64_t size = sd_min(other->size, offset + 1);
        int orders = (i < storage->index) + (strcmp(other->key.data, storage->key.data) < 0);
        earliest += orders == 2 ? size : 0;
        latest += orders > 0 ? size + frame + (size >= LARGE ? PAGE : 0) : 0;
    }
    return offset < earliest || (pickle->closed && offset > latest);
}
