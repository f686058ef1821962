#include "zip/shortened.h"

#include "zip/layout.h"

enum {
    LONGEST_ENTRY = 1024,
    MOST_LOST = 2, /* CRs in one header or entry: a size is there twice */
    MOST_LINE_ENDS = 8,
    END64_TO_END = SD_ZIP_END64_SIZE + SD_ZIP_LOCATOR_SIZE,
};

#define NOWHERE UINT64_MAX

static uint64_t before(uint64_t offset, uint64_t distance)
{
    return offset - sd_min(offset, distance);
}

static uint64_t find_end(sd_zip_scan *scan)
{
    uint64_t size = scan->source->size;
    return sd_zip_scan_back(scan, SD_ZIP_END_MAGIC, before(size, SD_ZIP_END_SIZE + UINT16_MAX),
                            size);
}

/* Where the end records start, of which the last lies at end. Each may have gained or lost CRs. */
static uint64_t find_ending(sd_zip_scan *scan, uint64_t end)
{
    uint64_t end64 =
        sd_zip_scan_back(scan, SD_ZIP_END64_MAGIC, before(end, END64_TO_END + MOST_LINE_ENDS), end);
    return end64 == NOWHERE ? end : end64;
}

bool sd_zip_is_displaced(sd_zip_scan *scan)
{
    uint64_t end = find_end(scan);
    return end != NOWHERE && !sd_zip_scan_end(scan, find_ending(scan, end));
}

/* Parses the bytes with a CR before each of the LFs that the bits of choice name. */
static bool parse_choice(sd_zip_record *entry, char *room, sd_text bytes, unsigned choice)
{
    sd_text rest = {room, 0};
    for (size_t i = 0; i < bytes.size; i++) {
        if (bytes.data[i] == '\n' && (choice & 1))
            room[rest.size++] = '\r';
        choice >>= bytes.data[i] == '\n';
        room[rest.size++] = bytes.data[i];
    }
    return choice == 0 && sd_zip_parse_entry(&rest, entry) && rest.size == 0 &&
           (entry->method != SD_ZIP_STORED || entry->size == entry->stored_size);
}

static bool add_entry(sd_shortened_zip *zip, sd_zip_scan *scan, uint64_t start, uint64_t end)
{
    char bytes[LONGEST_ENTRY];
    char room[LONGEST_ENTRY + MOST_LOST];
    sd_text text = {bytes, end - start};
    if (scan->status == SD_OK)
        scan->status = sd_source_read(scan->source, start, bytes, text.size, scan->err);
    sd_zip_record entry;
    for (unsigned choice = 0; choice < 1U << MOST_LINE_ENDS && scan->status == SD_OK; choice++) {
        int lost = __builtin_popcount(choice);
        if (lost > MOST_LOST || !parse_choice(&entry, room, text, choice))
            continue;
        entry.name.data = sd_arena_text(scan->names, entry.name);
        if (!entry.name.data || !SD_PUSH(&zip->records, (sd_shortened_record){.listed = entry}))
            scan->status = sd_fail_memory(scan->err);
        zip->entry_mended |= lost > 0;
        zip->missing += (uint64_t)lost;
        return scan->status == SD_OK;
    }
    return false;
}

/* Reads the entries from the last to the first, and returns where they start. */
static uint64_t read_directory(sd_shortened_zip *zip, sd_zip_scan *scan, uint64_t end)
{
    for (;;) {
        uint64_t start = sd_zip_scan_back(scan, SD_ZIP_CENTRAL_MAGIC, before(end, LONGEST_ENTRY),
                                          before(end, SD_ZIP_CENTRAL_SIZE - MOST_LOST));
        if (start == NOWHERE || !add_entry(zip, scan, start, end))
            return end;
        end = start;
    }
}

static int by_offset(const void *a, const void *b)
{
    uint64_t x = ((const sd_shortened_record *)a)->listed.header_offset;
    uint64_t y = ((const sd_shortened_record *)b)->listed.header_offset;
    return (x > y) - (x < y);
}

/* Sets the record's start if its header lies at offset. */
static bool is_its_header(sd_zip_scan *scan, sd_shortened_record *record, uint64_t offset)
{
    char name[LONGEST_ENTRY];
    sd_text wanted = record->listed.name;
    for (uint64_t lost = 0; lost <= MOST_LOST && scan->status == SD_OK; lost++) {
        uint64_t at = offset + SD_ZIP_LOCAL_SIZE - lost;
        if (!sd_source_has(scan->source, at, wanted.size) ||
            sd_zip_scan_number(scan, at - 4, 2) != wanted.size)
            continue;
        scan->status = sd_source_read(scan->source, at, name, wanted.size, scan->err);
        record->start = at + wanted.size + sd_zip_scan_number(scan, at - 2, 2);
        if (scan->status == SD_OK && sd_text_equal((sd_text){name, wanted.size}, wanted))
            return true;
    }
    return false;
}

static bool find_headers(sd_shortened_zip *zip, sd_zip_scan *scan, uint64_t directory)
{
    uint64_t lost = 0;
    uint64_t earliest = 0;
    for (size_t i = 0; i < zip->records.count; i++) {
        sd_shortened_record *record = &zip->records.items[i];
        uint64_t at = sd_min(record->listed.header_offset - lost, directory) + 1;
        do
            at = at > earliest ? sd_zip_scan_back(scan, SD_ZIP_LOCAL_MAGIC, earliest, at - 1)
                               : NOWHERE;
        while (at != NOWHERE && !is_its_header(scan, record, at));
        if (at == NOWHERE)
            return false;
        record->header = at;
        earliest = record->start;
        lost = record->listed.header_offset - at;
    }
    zip->missing += lost;
    return true;
}

/* A record's data ends at its descriptor, or without one at what comes next. */
static bool find_sizes(sd_shortened_zip *zip, sd_zip_scan *scan, uint64_t directory)
{
    for (size_t i = 0; i < zip->records.count; i++) {
        sd_shortened_record *record = &zip->records.items[i];
        bool last = i + 1 == zip->records.count;
        uint64_t next = last ? directory : record[1].header;
        if (next < record->start || record->listed.stored_size > 2 * scan->source->size)
            return false;
        uint64_t end = sd_min(next, record->start + record->listed.stored_size);
        if (record->listed.flags & SD_ZIP_FLAG_DESCRIPTOR)
            end = sd_zip_scan_back(scan, SD_ZIP_DESCRIPTOR_MAGIC, record->start, end);
        if (end == NOWHERE)
            return false;
        record->size = end - record->start;
        zip->missing += last ? record->listed.stored_size - record->size : 0;
    }
    return true;
}

void sd_zip_find_shortened(sd_shortened_zip *zip, sd_zip_scan *scan)
{
    *zip = (sd_shortened_zip){0};
    uint64_t end = find_end(scan);
    if (end == NOWHERE)
        return;
    zip->has_comment = scan->source->size - end > SD_ZIP_END_SIZE;
    uint64_t directory = read_directory(zip, scan, find_ending(scan, end));
    /* With entries missing, their records would be lost without a word. */
    uint64_t count = sd_zip_scan_number(scan, end + 10, 2);
    if (zip->records.count == 0 || (count != UINT16_MAX && count != (uint16_t)zip->records.count)) {
        zip->records.count = 0;
        return;
    }
    qsort(zip->records.items, zip->records.count, sizeof *zip->records.items, by_offset);
    if (!find_headers(zip, scan, directory) || !find_sizes(zip, scan, directory))
        zip->records.count = 0;
}
