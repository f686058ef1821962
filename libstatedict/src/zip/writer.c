#include "zip/writer.h"

#include "base/checksum.h"

/* From this size on, a record is worth up to a block of padding if that lets it be cloned. */
enum { WORTH_CLONING = 1 << 20 };

typedef struct entry {
    sd_text name[4];
    size_t name_size;
    uint64_t header_offset;
    uint64_t size;
    uint32_t crc;
} entry;

static bool is_large(uint64_t number)
{
    return number >= UINT32_MAX;
}

/* Returns the size of the extra field, which is 0 if all numbers fit in 32 bits. */
static size_t zip64_extra(const entry *e, uint64_t field[4])
{
    uint64_t numbers[3];
    size_t count = 0;
    if (is_large(e->size)) {
        numbers[count++] = e->size;
        numbers[count++] = e->size;
    }
    if (is_large(e->header_offset))
        numbers[count++] = e->header_offset;
    uint16_t head[] = {SD_ZIP_EXTRA_ZIP64, (uint16_t)(8 * count)};
    memcpy(field, head, sizeof head);
    memcpy((char *)field + sizeof head, numbers, 8 * count);
    return count ? sizeof head + 8 * count : 0;
}

static uint64_t flags_of(const entry *e)
{
    bool utf8 = sd_utf8_valid(e->name[0]) && sd_utf8_valid(e->name[3]);
    return (utf8 ? SD_ZIP_FLAG_UTF8 : 0) | (e->size ? SD_ZIP_FLAG_DESCRIPTOR : 0);
}

/* Writes the local header, padded so that the data starts at phase modulo period. */
static entry begin_record(sd_zip_writer *zip, const char *name_start, sd_text name_end,
                          uint64_t size, uint64_t period, uint64_t phase)
{
    sd_sink *sink = zip->sink;
    entry e = {.name = {zip->folder, sd_text_of("/"), sd_text_of(name_start), name_end},
               .header_offset = sink->position - zip->start,
               .size = size};
    for (size_t i = 0; i < SD_COUNT_OF(e.name); i++)
        e.name_size += e.name[i].size;
    if (e.name_size > UINT16_MAX && sink->status == SD_OK)
        sink->status =
            sd_fail(sink->err, SD_ERR_UNSUPPORTED, "%s: a record's name is too long", sink->name);
    uint64_t zip64[4];
    size_t zip64_size = zip64_extra(&e, zip64);
    uint64_t unpadded = sink->position + SD_ZIP_LOCAL_SIZE + e.name_size + zip64_size + 4;
    size_t padding = (phase - unpadded) & (period - 1);

    sd_sink_add_le(sink, SD_ZIP_LOCAL_MAGIC, 4);
    sd_sink_add_le(sink, 0, 2); /* version needed */
    sd_sink_add_le(sink, flags_of(&e), 2);
    sd_sink_add_le(sink, 0, 6); /* method, time, date */
    sd_sink_add_le(sink, 0, 4); /* the CRC and both sizes are in the descriptor */
    sd_sink_add_le(sink, 0, 8);
    sd_sink_add_le(sink, e.name_size, 2);
    sd_sink_add_le(sink, zip64_size + 4 + padding, 2);
    for (size_t i = 0; i < SD_COUNT_OF(e.name); i++)
        sd_sink_add(sink, e.name[i].data, e.name[i].size);
    sd_sink_add(sink, zip64, zip64_size);
    sd_sink_add_le(sink, SD_ZIP_EXTRA_PADDING, 2);
    sd_sink_add_le(sink, padding, 2);
    for (size_t done = 0; done < padding; done += 8)
        sd_sink_add(sink, "ZZZZZZZZ", sd_min(8, padding - done));
    return e;
}

static void end_record(sd_zip_writer *zip, const entry *e)
{
    uint64_t zip64[4];
    size_t zip64_size = zip64_extra(e, zip64);
    if (e->size > 0) {
        sd_sink_add_le(zip->sink, SD_ZIP_DESCRIPTOR_MAGIC, 4);
        sd_sink_add_le(zip->sink, e->crc, 4);
        sd_sink_add_le(zip->sink, e->size, zip64_size ? 8 : 4);
        sd_sink_add_le(zip->sink, e->size, zip64_size ? 8 : 4);
    }
    sd_buffer *out = &zip->directory;
    sd_buffer_add_le(out, SD_ZIP_CENTRAL_MAGIC, 4);
    sd_buffer_add_le(out, 0, 4); /* versions */
    sd_buffer_add_le(out, flags_of(e), 2);
    sd_buffer_add_le(out, 0, 6); /* method, time, date */
    sd_buffer_add_le(out, e->crc, 4);
    sd_buffer_add_le(out, sd_min(e->size, UINT32_MAX), 4);
    sd_buffer_add_le(out, sd_min(e->size, UINT32_MAX), 4);
    sd_buffer_add_le(out, e->name_size, 2);
    sd_buffer_add_le(out, zip64_size, 2);
    sd_buffer_add_le(out, 0, 4); /* comment length, disk */
    sd_buffer_add_le(out, 0, 6); /* attributes */
    sd_buffer_add_le(out, sd_min(e->header_offset, UINT32_MAX), 4);
    for (size_t i = 0; i < SD_COUNT_OF(e->name); i++)
        sd_buffer_add(out, e->name[i].data, e->name[i].size);
    sd_buffer_add(out, zip64, zip64_size);
    zip->count++;
}

void sd_zip_add_bytes(sd_zip_writer *zip, const char *name_start, sd_text name_end, sd_bytes *bytes,
                      size_t swap_width)
{
    /* At the same offset within a block as in the input, XFS and Btrfs share the data. */
    bool clonable =
        !bytes->ops && bytes->size >= WORTH_CLONING && bytes->offset % zip->alignment == 0;
    uint64_t period = clonable ? sd_max(SD_FILE_BLOCK, zip->alignment) : zip->alignment;
    entry e =
        begin_record(zip, name_start, name_end, bytes->size, period, clonable ? bytes->offset : 0);
    sd_sink_add_bytes(zip->sink, bytes, swap_width, &e.crc);
    end_record(zip, &e);
}

void sd_zip_expect_records(sd_zip_writer *zip, size_t count)
{
    sd_buffer_grow(&zip->directory, count * (SD_ZIP_CENTRAL_SIZE + zip->folder.size + 16));
}

void sd_zip_add_text(sd_zip_writer *zip, const char *name, sd_text content)
{
    entry e = begin_record(zip, name, sd_text_of(""), content.size, zip->alignment, 0);
    sd_sink_add(zip->sink, content.data, content.size);
    e.crc = sd_crc(0, content.data, content.size);
    end_record(zip, &e);
}

sd_zip_ending sd_zip_make_ending(uint64_t position, uint64_t offset, uint64_t size, uint64_t count)
{
    const struct {
        uint64_t value;
        size_t width;
    } fields[] = {
        {SD_ZIP_END64_MAGIC, 4},
        {SD_ZIP_END64_SIZE - 12, 8},
        {0x031E, 2}, /* made on Unix, to version 3.0 of the format */
        {45, 2},     /* zip64 needs version 4.5 */
        {0, 8},      /* disks */
        {count, 8},
        {count, 8},
        {size, 8},
        {offset, 8},

        {SD_ZIP_LOCATOR_MAGIC, 4},
        {0, 4}, /* disk */
        {position, 8},
        {1, 4}, /* number of disks */

        {SD_ZIP_END_MAGIC, 4},
        {0, 4}, /* disks */
        {sd_min(count, UINT16_MAX), 2},
        {sd_min(count, UINT16_MAX), 2},
        {sd_min(size, UINT32_MAX), 4},
        {sd_min(offset, UINT32_MAX), 4},
        {0, 2}, /* comment length */
    };
    sd_zip_ending ending;
    for (size_t i = 0, at = 0; i < SD_COUNT_OF(fields); at += fields[i++].width)
        memcpy(ending.bytes + at, &fields[i].value, fields[i].width);
    return ending;
}

void sd_zip_finish(sd_zip_writer *zip, sd_bytes *comment)
{
    uint64_t offset = zip->sink->position - zip->start;
    uint64_t size = zip->directory.size;
    sd_zip_ending ending = sd_zip_make_ending(offset + size, offset, size, zip->count);
    sd_sink_add_buffer(zip->sink, &zip->directory);
    sd_sink_add(zip->sink, &ending, sizeof ending - 2); /* up to the comment's length */
    sd_sink_add_le(zip->sink, comment ? comment->size : 0, 2);
    if (comment)
        sd_sink_add_bytes(zip->sink, comment, 1, NULL);
    sd_buffer_free(&zip->directory);
}
