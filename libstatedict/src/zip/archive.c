#include "zip/archive.h"

#include "base/checksum.h"
#include "io/lost.h"
#include "zip/inflater.h"
#include "zip/layout.h"

#include <inttypes.h>

enum { LONGEST_TAIL = SD_ZIP_LOCATOR_SIZE + SD_ZIP_END_SIZE + UINT16_MAX, LARGE_RECORD = 1 << 20 };

typedef struct directory_place {
    uint64_t offset;
    uint64_t size;
    uint64_t count;
} directory_place;

static sd_status fail_directory(const sd_zip *zip, const char *cause, sd_error *err)
{
    return sd_fail_damaged(err, zip->source->name, "damaged zip directory: %s", cause);
}

static sd_status read_end64(sd_zip *zip, uint64_t offset, directory_place *place, sd_error *err)
{
    uint8_t end[SD_ZIP_END64_SIZE];
    if (!sd_source_has(zip->source, offset, sizeof end))
        return fail_directory(zip, "its zip64 end record lies outside the file", err);
    sd_status status = sd_source_read(zip->source, offset, end, sizeof end, err);
    if (status != SD_OK)
        return status;
    if (sd_load_le(end, 4) != SD_ZIP_END64_MAGIC)
        return fail_directory(zip, "its zip64 end record is missing", err);
    zip->spans_disks |= sd_load_le(end + 16, 8) != 0 || memcmp(end + 24, end + 32, 8) != 0;
    *place = (directory_place){.count = sd_load_le(end + 32, 8),
                               .size = sd_load_le(end + 40, 8),
                               .offset = sd_load_le(end + 48, 8)};
    return SD_OK;
}

static sd_status parse_tail(sd_zip *zip, const uint8_t *tail, size_t size, directory_place *place,
                            sd_error *err)
{
    for (size_t after = size; after >= SD_ZIP_END_SIZE; after--) {
        size_t at = after - SD_ZIP_END_SIZE;
        const uint8_t *end = tail + at;
        if (sd_load_le(end, 4) != SD_ZIP_END_MAGIC)
            continue;
        zip->comment_offset = zip->source->size - (size - after);
        zip->comment_size = sd_min(sd_load_le(end + 20, 2), size - after);
        if (at >= SD_ZIP_LOCATOR_SIZE &&
            sd_load_le(end - SD_ZIP_LOCATOR_SIZE, 4) == SD_ZIP_LOCATOR_MAGIC) {
            zip->spans_disks = sd_load_le(end - 4, 4) != 1;
            return read_end64(zip, sd_load_le(end - SD_ZIP_LOCATOR_SIZE + 8, 8), place, err);
        }
        zip->spans_disks = sd_load_le(end + 4, 4) != 0 || memcmp(end + 8, end + 10, 2) != 0;
        *place = (directory_place){.count = sd_load_le(end + 10, 2),
                                   .size = sd_load_le(end + 12, 4),
                                   .offset = sd_load_le(end + 16, 4)};
        return SD_OK;
    }
    return sd_fail_damaged(err, zip->source->name,
                           "cut off: the zip directory at its end is missing, as after an "
                           "interrupted save or download (%" PRIu64 " bytes are there)",
                           zip->source->size);
}

static sd_status find_directory(sd_zip *zip, directory_place *place, sd_error *err)
{
    size_t size = sd_min(zip->source->size, LONGEST_TAIL);
    uint8_t *tail = malloc(size + 1);
    if (!tail)
        return sd_fail_memory(err);
    sd_status status = sd_source_read(zip->source, zip->source->size - size, tail, size, err);
    if (status == SD_OK)
        status = parse_tail(zip, tail, size, place, err);
    free(tail);
    if (status != SD_OK)
        return status;
    if (!sd_source_has(zip->source, place->offset, place->size))
        return fail_directory(zip, "it lies outside the file", err);
    if (place->count > place->size / SD_ZIP_CENTRAL_SIZE)
        return fail_directory(zip, "it claims more records than it has room for", err);
    return SD_OK;
}

/* The zip64 extra field holds, in this order, each number that did not fit in 32 bits. */
bool sd_zip_apply_zip64(sd_zip_record *record, sd_text extra)
{
    uint64_t *numbers[] = {&record->size, &record->stored_size, &record->header_offset};
    while (extra.size >= 4) {
        size_t size = sd_load_le(extra.data + 2, 2);
        if (size > extra.size - 4)
            break;
        if (sd_load_le(extra.data, 2) == SD_ZIP_EXTRA_ZIP64) {
            sd_text field = {extra.data + 4, size};
            for (size_t i = 0; i < SD_COUNT_OF(numbers); i++) {
                if (*numbers[i] != UINT32_MAX)
                    continue;
                if (field.size < 8)
                    return false;
                *numbers[i] = sd_load_le(field.data, 8);
                field = sd_text_from(field, 8);
            }
            break;
        }
        extra = sd_text_from(extra, 4 + size);
    }
    return true;
}

bool sd_zip_parse_entry(sd_text *rest, sd_zip_record *record)
{
    const char *entry = rest->data;
    if (rest->size < SD_ZIP_CENTRAL_SIZE || sd_load_le(entry, 4) != SD_ZIP_CENTRAL_MAGIC)
        return false;
    size_t name_size = sd_load_le(entry + 28, 2);
    size_t extra_size = sd_load_le(entry + 30, 2);
    size_t size = SD_ZIP_CENTRAL_SIZE + name_size + extra_size + sd_load_le(entry + 32, 2);
    if (size > rest->size)
        return false;
    *record = (sd_zip_record){.name = {entry + SD_ZIP_CENTRAL_SIZE, name_size},
                              .flags = (uint16_t)sd_load_le(entry + 8, 2),
                              .method = (uint16_t)sd_load_le(entry + 10, 2),
                              .crc = (uint32_t)sd_load_le(entry + 16, 4),
                              .stored_size = sd_load_le(entry + 20, 4),
                              .size = sd_load_le(entry + 24, 4),
                              .header_offset = sd_load_le(entry + 42, 4)};
    *rest = sd_text_from(*rest, size);
    return sd_zip_apply_zip64(record, (sd_text){record->name.data + name_size, extra_size});
}

sd_status sd_zip_open(sd_zip *zip, sd_source *source, sd_error *err)
{
    *zip = (sd_zip){.source = source};
    directory_place place = {0};
    sd_status status = find_directory(zip, &place, err);
    if (status != SD_OK)
        return status;
    zip->directory_offset = place.offset;
    zip->directory_size = place.size;
    zip->directory = malloc(place.size + 1);
    zip->records = calloc(place.count + 1, sizeof *zip->records);
    if (!zip->directory || !zip->records)
        return sd_fail_memory(err);
    status = sd_source_read(source, place.offset, zip->directory, place.size, err);
    sd_text rest = {zip->directory, place.size};
    uint64_t room = source->size;
    for (; status == SD_OK && zip->count < place.count; zip->count++) {
        sd_zip_record *record = &zip->records[zip->count];
        const char *entry = rest.data;
        if (!sd_zip_parse_entry(&rest, record))
            return fail_directory(zip, "an entry is malformed", err);
        zip->spans_disks |= sd_load_le(entry + 34, 2) > 1;
        /* Records that overlap could make a small file stand for any amount of data. */
        if (__builtin_sub_overflow(room, record->stored_size, &room))
            return fail_directory(zip, "its records claim more bytes than the file has", err);
    }
    return status;
}

void sd_zip_keep_only_names(sd_zip *zip)
{
    size_t size = 0;
    for (size_t i = 0; i < zip->count; size += zip->records[i++].name.size + 1) {
        sd_text name = zip->records[i].name;
        memmove(zip->directory + size, name.data, name.size);
        zip->directory[size + name.size] = '\0';
    }
    char *names = realloc(zip->directory, size + 1);
    zip->directory = names = names ? names : zip->directory;
    for (size_t i = 0; i < zip->count; names += zip->records[i++].name.size + 1)
        zip->records[i].name.data = names;
}

void sd_zip_close(sd_zip *zip)
{
    sd_inflater_release(zip->inflater);
    sd_window_free(&zip->window);
    free(zip->records);
    free(zip->directory);
    *zip = (sd_zip){0};
}

static sd_status fail_record(const sd_zip *zip, const sd_zip_record *record, const char *cause,
                             sd_error *err)
{
    return sd_fail_damaged(err, zip->source->name, "damaged: the record '%.*s' %s",
                           (int)record->name.size, record->name.data, cause);
}

/* Only the local header knows how much padding precedes the data. */
static sd_status find_data(sd_zip *zip, const sd_zip_record *record, uint64_t *offset,
                           sd_error *err)
{
    uint8_t header[SD_ZIP_LOCAL_SIZE];
    if (!sd_source_has(zip->source, record->header_offset, sizeof header))
        return fail_record(zip, record, "lies outside the file", err);
    uint64_t at = record->header_offset;
    sd_status status =
        record->stored_size < SD_WINDOW_STRIDE
            ? sd_window_read(&zip->window, zip->source, at, header, sizeof header, err)
            : sd_source_read(zip->source, at, header, sizeof header, err);
    if (status != SD_OK)
        return status;
    if (sd_load_le(header, 4) != SD_ZIP_LOCAL_MAGIC)
        return fail_record(zip, record, "is not where the directory says", err);
    *offset = record->header_offset + sizeof header + sd_load_le(header + 26, 2) +
              sd_load_le(header + 28, 2);
    if (*offset > zip->directory_offset || record->stored_size > zip->directory_offset - *offset)
        return fail_record(zip, record, "reaches past the end of the data", err);
    if (record->method == SD_ZIP_STORED && record->stored_size != record->size)
        return fail_record(zip, record, "has two different sizes", err);
    return SD_OK;
}

uint64_t sd_zip_unpacked_size(const sd_zip *zip)
{
    uint64_t size = 0;
    for (size_t i = 0; i < zip->count; i++) {
        if (zip->records[i].method != SD_ZIP_STORED &&
            __builtin_add_overflow(size, zip->records[i].size, &size))
            return UINT64_MAX;
    }
    return size;
}

void sd_zip_prefetch_headers(const sd_zip *zip)
{
    for (size_t i = 1; i < zip->count && zip->source->fd >= 0; i++) {
        uint64_t offset = zip->records[i].header_offset;
        /* The kernel's own read-ahead serves those that lie close together. */
        if (zip->records[i - 1].stored_size >= SD_WINDOW_STRIDE && offset < zip->source->size)
            sd_os_expect_reads(zip->source->fd, offset, SD_ZIP_LOCAL_SIZE);
    }
}

sd_status sd_zip_bytes(sd_bytes **out, sd_zip *zip, size_t index, sd_error *err)
{
    const sd_zip_record *record = &zip->records[index];
    *out = NULL;
    if (record->flags & SD_ZIP_FLAG_ENCRYPTED) {
        sd_error_fill(err, SD_ERR_UNSUPPORTED, "%s: the zip is encrypted", zip->source->name);
        sd_advise(err, "Unpack it with its password, and zip its folder again without one.");
        return SD_ERR_UNSUPPORTED;
    }
    if (record->loss) {
        *out = sd_bytes_lost(zip->source, record->size, record->loss);
        return *out ? SD_OK : sd_fail_memory(err);
    }
    uint64_t offset = record->data_offset;
    sd_status status = offset ? SD_OK : find_data(zip, record, &offset, err);
    if (status != SD_OK)
        return status;
    if (record->method == SD_ZIP_STORED)
        *out = sd_bytes_range(zip->source, offset, record->size);
    else
        *out = sd_inflater_bytes(&zip->inflater, zip->source, index, record->size);
    if (!*out)
        return sd_fail_memory(err);
    if (record->method != SD_ZIP_STORED)
        (*out)->offset = offset;
    /* torch.save writes 0 when told not to compute CRCs. */
    (*out)->has_crc = record->crc != 0 || record->size == 0;
    (*out)->crc = record->crc;
    (*out)->doubt = record->doubt;
    return SD_OK;
}

sd_status sd_zip_fail_checksum(sd_error *err, const char *file, sd_text record)
{
    char what[256];
    sd_line line = sd_line_start(what, sizeof what);
    sd_line_printf(&line, "the record ");
    sd_line_add(&line, record);
    return sd_fail_checksum(err, file, sd_line_finish(&line));
}

static sd_status read_checked(sd_bytes *bytes, const sd_zip_record *record, char *data,
                              sd_error *err)
{
    sd_status status = sd_bytes_read(bytes, 0, data, bytes->size, err);
    data[bytes->size] = '\0';
    if (status != SD_OK || !bytes->has_crc || sd_crc(0, data, bytes->size) == bytes->crc)
        return status;
    return sd_zip_fail_checksum(err, sd_bytes_origin(bytes), record->name);
}

sd_status sd_zip_load(sd_source **out, sd_zip *zip, size_t index, sd_error *err)
{
    sd_bytes *bytes;
    *out = NULL;
    sd_status status = sd_zip_bytes(&bytes, zip, index, err);
    if (status != SD_OK)
        return status;
    char *data = bytes->size < SIZE_MAX ? malloc(bytes->size + 1) : NULL;
    status = data ? read_checked(bytes, &zip->records[index], data, err) : sd_fail_memory(err);
    if (status == SD_OK)
        status = sd_source_wrap(out, zip->source->name, data, bytes->size, err);
    if (status == SD_OK) {
        (*out)->release = free;
        (*out)->context = data;
    } else {
        free(data);
    }
    sd_bytes_release(bytes);
    return status;
}

sd_status sd_zip_open_record(sd_source **out, sd_zip *zip, size_t index, sd_error *err)
{
    const sd_zip_record *record = &zip->records[index];
    if (record->method != SD_ZIP_STORED || record->loss || record->size < LARGE_RECORD)
        return sd_zip_load(out, zip, index, err);
    sd_bytes *bytes;
    *out = NULL;
    sd_status status = sd_zip_bytes(&bytes, zip, index, err);
    if (!bytes)
        return status;
    status = sd_bytes_verify(bytes, NULL, err);
    if (status == SD_ERR_CHECKSUM)
        status = sd_zip_fail_checksum(err, zip->source->name, record->name);
    if (status == SD_OK)
        status = sd_source_slice(out, bytes->source, bytes->offset, bytes->size, err);
    sd_bytes_release(bytes);
    return status;
}
