#include "zip/scan.h"

#include "zip/layout.h"

enum { WINDOW = 64 << 10, MAGIC_SIZE = 4, LONGEST_NAME = 1024, LONGEST_EXTRA = 64 };

/* Reads what the file has of a range, and zeros for the rest. Returns how much it had. */
static size_t peek(sd_zip_scan *scan, uint64_t offset, void *buffer, size_t size)
{
    const sd_source *source = scan->source;
    size_t there = offset < source->size ? sd_min(size, source->size - offset) : 0;
    if (there > 0 && scan->status == SD_OK)
        scan->status = sd_source_read(source, offset, buffer, there, scan->err);
    if (scan->status != SD_OK)
        there = 0;
    memset((char *)buffer + there, 0, size - there);
    return there;
}

uint64_t sd_zip_scan_number(sd_zip_scan *scan, uint64_t offset, size_t width)
{
    uint64_t number = 0;
    peek(scan, offset, &number, width);
    return number;
}

/* Offers each place that starts like a signature, until one is taken. */
typedef bool taker_fn(sd_zip_scan *scan, uint32_t magic, uint64_t offset, void *context);

static uint64_t search(sd_zip_scan *scan, uint64_t from, taker_fn *take, void *context)
{
    char window[WINDOW];
    /* What is sought is usually near, so the first reads are short. */
    for (size_t wanted = 256, size; (size = peek(scan, from, window, wanted)) >= MAGIC_SIZE;) {
        size_t starts = size - MAGIC_SIZE + 1;
        for (const char *at = window; (at = memchr(at, 'P', starts - (size_t)(at - window)));
             at++) {
            uint64_t offset = from + (uint64_t)(at - window);
            if (at[1] == 'K' && take(scan, (uint32_t)sd_load_le(at, MAGIC_SIZE), offset, context))
                return offset;
        }
        from += starts;
        wanted = sd_min(4 * wanted, WINDOW);
    }
    return scan->source->size;
}

static bool is_structure(sd_zip_scan *scan, uint32_t magic, uint64_t offset, void *context)
{
    (void)scan;
    (void)offset;
    (void)context;
    return magic == SD_ZIP_LOCAL_MAGIC || magic == SD_ZIP_CENTRAL_MAGIC ||
           magic == SD_ZIP_END64_MAGIC || magic == SD_ZIP_END_MAGIC;
}

uint64_t sd_zip_scan_next(sd_zip_scan *scan, uint64_t from)
{
    return search(scan, from, is_structure, NULL);
}

uint64_t sd_zip_scan_back(sd_zip_scan *scan, uint32_t magic, uint64_t first, uint64_t last)
{
    char window[WINDOW + MAGIC_SIZE];
    uint64_t end = sd_min(last, scan->source->size) + 1;
    for (size_t wanted = 256; end > first && scan->status == SD_OK;
         wanted = sd_min(4 * wanted, WINDOW)) {
        size_t starts = sd_min(wanted, end - first);
        end -= starts;
        peek(scan, end, window, starts + MAGIC_SIZE - 1);
        while (starts-- > 0) {
            if (sd_load_le(window + starts, MAGIC_SIZE) == magic)
                return end + starts;
        }
    }
    return UINT64_MAX;
}

/* Tensor data can hold a signature by chance, but hardly with a name after it. */
static bool keep_name(sd_zip_scan *scan, sd_text *name)
{
    if (name->size == 0 || memchr(name->data, '\0', name->size))
        return false;
    name->data = sd_arena_text(scan->names, *name);
    if (!name->data && scan->status == SD_OK)
        scan->status = sd_fail_memory(scan->err);
    return name->data != NULL;
}

bool sd_zip_scan_local(sd_zip_scan *scan, uint64_t offset, sd_zip_local *local)
{
    char header[SD_ZIP_LOCAL_SIZE + LONGEST_NAME + LONGEST_EXTRA];
    peek(scan, offset, header, sizeof header);
    size_t name_size = sd_load_le(header + 26, 2);
    size_t extra_size = sd_load_le(header + 28, 2);
    if (sd_load_le(header, MAGIC_SIZE) != SD_ZIP_LOCAL_MAGIC || name_size > LONGEST_NAME)
        return false;
    *local = (sd_zip_local){
        .record = {.name = {header + SD_ZIP_LOCAL_SIZE, name_size},
                   .header_offset = offset,
                   .data_offset = offset + SD_ZIP_LOCAL_SIZE + name_size + extra_size,
                   .flags = (uint16_t)sd_load_le(header + 6, 2),
                   .method = (uint16_t)sd_load_le(header + 8, 2),
                   .crc = (uint32_t)sd_load_le(header + 14, 4),
                   .stored_size = sd_load_le(header + 18, 4),
                   .size = sd_load_le(header + 22, 4)}};
    sd_zip_record *record = &local->record;
    sd_text extra = {record->name.data + name_size, sd_min(extra_size, LONGEST_EXTRA)};
    local->closed = !(record->flags & SD_ZIP_FLAG_DESCRIPTOR) &&
                    sd_zip_apply_zip64(record, extra) &&
                    sd_source_has(scan->source, record->data_offset, record->stored_size);
    local->end = record->data_offset + (local->closed ? record->stored_size : 0);
    return keep_name(scan, &record->name);
}

bool sd_zip_scan_entry(sd_zip_scan *scan, uint64_t offset, sd_zip_record *entry, uint64_t *end)
{
    char bytes[SD_ZIP_CENTRAL_SIZE + 2 * LONGEST_NAME];
    sd_text rest = {bytes, peek(scan, offset, bytes, sizeof bytes)};
    if (!sd_zip_parse_entry(&rest, entry))
        return false;
    *end = offset + (uint64_t)(rest.data - bytes);
    return keep_name(scan, &entry->name);
}

bool sd_zip_scan_ending(sd_zip_scan *scan, uint64_t offset, uint64_t *directory_end)
{
    uint8_t end[SD_ZIP_END64_SIZE];
    size_t there = peek(scan, offset, end, sizeof end);
    uint64_t magic = sd_load_le(end, MAGIC_SIZE);
    *directory_end = magic == SD_ZIP_END64_MAGIC
                         ? sd_load_le(end + 40, 8) + sd_load_le(end + 48, 8)
                         : sd_load_le(end + 12, 4) + sd_load_le(end + 16, 4);
    bool whole = there >= (magic == SD_ZIP_END64_MAGIC ? SD_ZIP_END64_SIZE : SD_ZIP_END_SIZE);
    return (magic == SD_ZIP_END64_MAGIC || magic == SD_ZIP_END_MAGIC) &&
           (whole || *directory_end == offset);
}

bool sd_zip_scan_end(sd_zip_scan *scan, uint64_t offset)
{
    uint64_t directory_end;
    return sd_zip_scan_ending(scan, offset, &directory_end) && directory_end == offset;
}

/* A descriptor is an optional signature, the CRC, and the size twice in 4 or 8 bytes. */
void sd_zip_close_at(sd_zip_scan *scan, sd_zip_local *local, uint64_t size)
{
    sd_zip_record *record = &local->record;
    if (!sd_source_has(scan->source, record->data_offset, size))
        return;
    uint8_t bytes[MAGIC_SIZE + 4 + 2 * 8];
    size_t there = peek(scan, record->data_offset + size, bytes, sizeof bytes);
    size_t crc_at = sd_load_le(bytes, MAGIC_SIZE) == SD_ZIP_DESCRIPTOR_MAGIC ? MAGIC_SIZE : 0;
    for (size_t width = 4; width <= 8 && !local->closed; width += 4) {
        size_t length = crc_at + 4 + 2 * width;
        if (length > there || (size == 0 && crc_at == 0) ||
            sd_load_le(bytes + crc_at + 4, width) != size ||
            sd_load_le(bytes + crc_at + 4 + width, width) != size)
            continue;
        record->crc = (uint32_t)sd_load_le(bytes + crc_at, 4);
        record->size = record->stored_size = size;
        local->end = record->data_offset + size + length;
        local->closed = true;
    }
}

bool sd_zip_scan_listed(sd_zip_scan *scan, const sd_zip_record *listed, sd_zip_local *local)
{
    if (!sd_zip_scan_local(scan, listed->header_offset, local))
        return false;
    if (!local->closed && (local->record.flags & SD_ZIP_FLAG_DESCRIPTOR))
        sd_zip_close_at(scan, local, listed->size);
    const sd_zip_record *found = &local->record;
    return local->closed && sd_text_equal(found->name, listed->name) && found->crc == listed->crc &&
           found->size == listed->size && found->stored_size == listed->stored_size &&
           found->method == listed->method &&
           !((found->flags ^ listed->flags) & SD_ZIP_FLAG_ENCRYPTED);
}

static bool closes(sd_zip_scan *scan, uint32_t magic, uint64_t offset, void *context)
{
    sd_zip_local *local = context;
    if (magic == SD_ZIP_DESCRIPTOR_MAGIC)
        sd_zip_close_at(scan, local, offset - local->record.data_offset);
    return local->closed;
}

void sd_zip_close_anywhere(sd_zip_scan *scan, sd_zip_local *local)
{
    search(scan, local->record.data_offset, closes, local);
}

bool sd_zip_scan_crc(sd_zip_scan *scan, uint64_t offset, uint64_t size, uint32_t *crc)
{
    if (!sd_source_has(scan->source, offset, size))
        return false;
    sd_bytes range = {.source = (sd_source *)scan->source, .offset = offset, .size = size};
    sd_sum sum = {0};
    if (scan->status == SD_OK)
        scan->status =
            sd_cursor_skim(&(sd_cursor){&range, .sum = &sum}, 0, size, NULL, NULL, scan->err);
    *crc = sum.crc;
    return scan->status == SD_OK;
}
