/* A tensor may hold the bytes of another torch.save, with records of the same names. A walk passes
 * over it with its tensor, but after damage it searches, and may then come upon them. */
#include "formats/torch_zip/descriptions.h"

enum { LONGEST_DESCRIPTOR = 24 };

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

/* An embedded archive counts its offsets from its own start, so they are all too small. Those of
 * the file itself are too, if bytes were inserted, but then it lists the file's pickle. */
sd_entry_run sd_examine_entries(sd_descriptions *descriptions, uint64_t offset, bool within_record)
{
    sd_entry_run run = {.end = offset};
    bool lists_pickle = false;
    bool lists_in_place = false;
    bool last_in_place = false;
    for (sd_zip_record entry; sd_zip_scan_entry(&descriptions->scan, run.end, &entry, &run.end);) {
        const sd_zip_record *found = found_as(descriptions, &entry);
        bool in_place = found && found->header_offset == entry.header_offset;
        last_in_place = in_place && found->data_offset + found->size + LONGEST_DESCRIPTOR >= offset;
        if (!found)
            continue;
        lists_pickle |= in_place && sd_is_pickle_name(entry.name);
        lists_in_place |= in_place && !sd_is_setting_name(entry.name);
        run.moved = (int64_t)(found->header_offset - entry.header_offset);
    }
    uint64_t claimed;
    run.has_ending = sd_zip_scan_ending(&descriptions->scan, run.end, &claimed);
    /* Where the last records are in place, it is the end record that is wrong. */
    if (run.has_ending && !(last_in_place && !within_record))
        run.moved = (int64_t)(run.end - claimed);
    run.is_own = lists_pickle || (run.has_ending ? run.moved <= 0
                                                 : lists_in_place && !within_record);
    return run;
}
