#include "formats/tar/members.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>

enum { BLOCK = 512, LONGEST_EXTENSION = 8192 };

typedef struct header {
    char name[100];
    char owner[24];
    char size[12];
    char modified[12];
    char checksum[8];
    char type;
    char link[100];
    char magic[8];
    char owner_names[64];
    char device[16];
    char folder[155]; /* only if the magic is POSIX's, which ends in a NUL */
    char rest[12];
} header;

bool sd_is_tar(sd_text head)
{
    return head.size >= BLOCK && memcmp(head.data + offsetof(header, magic), "ustar", 5) == 0;
}

/* Octal, or big-endian binary if the first bit is set. */
static uint64_t read_number(const char *field, size_t size)
{
    uint64_t number = 0;
    if (field[0] & 0x80) {
        for (size_t i = size - sizeof number; i < size; i++)
            number = number << 8 | (uint8_t)field[i];
        return number;
    }
    size_t i = 0;
    while (i < size && field[i] == ' ')
        i++;
    for (; i < size && field[i] >= '0' && field[i] <= '7'; i++)
        number = number * 8 + (uint64_t)(field[i] - '0');
    return number;
}

static bool matches_checksum(header copy)
{
    uint64_t recorded = read_number(copy.checksum, sizeof copy.checksum);
    memset(copy.checksum, ' ', sizeof copy.checksum);
    uint64_t sum = 0;
    for (size_t i = 0; i < sizeof copy; i++)
        sum += ((const uint8_t *)&copy)[i];
    return sum == recorded;
}

static void set_name(sd_tar *tar, sd_text name)
{
    name.size = strnlen(name.data, name.size);
    if (name.size >= sizeof tar->name)
        name = sd_text_from(name, name.size - (sizeof tar->name - 1));
    memcpy(tar->name, name.data, name.size);
    tar->name[name.size] = '\0';
}

static void set_name_from_header(sd_tar *tar, const header *entry)
{
    char name[sizeof entry->folder + 1 + sizeof entry->name + 1];
    bool has_folder = entry->magic[5] == '\0' && entry->folder[0];
    snprintf(name, sizeof name, "%.*s%s%.*s", has_folder ? (int)sizeof entry->folder : 0,
             entry->folder, has_folder ? "/" : "", (int)sizeof entry->name, entry->name);
    set_name(tar, sd_text_of(name));
}

/* Lines of the form "LENGTH KEY=VALUE". */
static void read_pax_records(sd_tar *tar, sd_text records, uint64_t *size)
{
    for (;;) {
        const char *space = memchr(records.data, ' ', records.size);
        size_t digits = space ? (size_t)(space - records.data) : 0;
        uint64_t length;
        if (!space || !sd_text_to_number((sd_text){records.data, digits}, &length) ||
            length > records.size || length < digits + 2)
            return;
        sd_text record = {space + 1, length - digits - 2};
        if (sd_text_starts(record, sd_text_of("path=")))
            set_name(tar, sd_text_from(record, strlen("path=")));
        if (sd_text_starts(record, sd_text_of("size=")))
            sd_text_to_number(sd_text_from(record, strlen("size=")), size);
        records = sd_text_from(records, length);
    }
}

/* An entry that gives the next one its name or its size. */
static sd_status read_extension(sd_tar *tar, char type, uint64_t *size, sd_error *err)
{
    char bytes[LONGEST_EXTENSION];
    sd_text text = {bytes, sd_min(tar->size, sizeof bytes)};
    sd_status status = sd_source_read(tar->source, tar->offset, bytes, text.size, err);
    if (status == SD_OK && type == 'L')
        set_name(tar, text);
    else if (status == SD_OK)
        read_pax_records(tar, text, size);
    return status;
}

static sd_status place_entry(sd_tar *tar, const header *entry, uint64_t size, sd_error *err)
{
    const sd_source *source = tar->source;
    if (!matches_checksum(*entry))
        return sd_fail_damaged(err, source->name,
                               "damaged: the tar header at byte %" PRIu64 " is wrong", tar->next);
    tar->offset = tar->next + BLOCK;
    tar->size = size ? size : read_number(entry->size, sizeof entry->size);
    if (!sd_source_has(source, tar->offset, tar->size))
        return sd_fail_damaged(
            err, source->name,
            "cut off in the middle of a tar member (%" PRIu64 " bytes are there)", source->size);
    tar->next = tar->offset + (tar->size + BLOCK - 1) / BLOCK * BLOCK;
    return SD_OK;
}

sd_status sd_tar_next(sd_tar *tar, bool *found, sd_error *err)
{
    static const header end;
    uint64_t size = 0;
    sd_status status = SD_OK;
    *found = false;
    tar->name[0] = '\0';
    while (status == SD_OK && !*found && sd_source_has(tar->source, tar->next, BLOCK)) {
        header entry;
        status = sd_source_read(tar->source, tar->next, &entry, sizeof entry, err);
        if (status != SD_OK || memcmp(&entry, &end, sizeof end) == 0)
            break;
        bool extends = entry.type == 'x' || entry.type == 'L';
        status = place_entry(tar, &entry, extends ? 0 : size, err);
        *found = status == SD_OK && (entry.type == '0' || entry.type == '\0');
        if (*found && !tar->name[0]) {
            set_name_from_header(tar, &entry);
        } else if (status == SD_OK && extends) {
            status = read_extension(tar, entry.type, &size, err);
        } else if (!*found) {
            tar->name[0] = '\0';
            size = 0;
        }
    }
    return status;
}
