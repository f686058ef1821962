/* The members of a zip or tar archive. */
#include "checkpoint/budget.h"
#include "formats/open/parts.h"
#include "formats/tar/members.h"
#include "io/lost.h"

static const char PICKLE_NAME[] = "/data.pkl";

/* Takes over the bytes. */
static sd_status add_member(sd_parts *parts, const sd_checkpoint *input, sd_text name,
                            sd_bytes *bytes, sd_error *err)
{
    sd_part part = {.bytes = bytes};
    sd_status status = bytes ? sd_classify(&part, input, name, bytes, err) : sd_fail_memory(err);
    if (status != SD_OK) {
        sd_bytes_release(bytes);
        return status;
    }
    if (!part.what)
        part.what = "a file in the archive";
    while (sd_text_starts(name, sd_text_of("./")))
        name = sd_text_from(name, 2);
    return sd_parts_add(parts, name, part, err);
}

/* Only zeros belong after a tar archive. Anything else is a member whose header is cut off or
 * zeroed, or a second archive. */
static sd_status add_tar_rest(sd_parts *parts, sd_source *source, uint64_t offset, sd_error *err)
{
    char room[SD_HEAD_SIZE];
    for (sd_text head; offset < source->size; offset += head.size) {
        sd_status status = sd_read_head(&head, room, source, offset, err);
        if (status != SD_OK)
            return status;
        size_t zeros = 0;
        while (zeros < head.size && head.data[zeros] == '\0')
            zeros++;
        if (zeros == head.size)
            continue;
        offset += zeros;
        sd_part rest = {.kind = SD_PART_SUSPECT,
                        .what = "bytes after the last whole member",
                        .bytes = sd_bytes_range(source, offset, source->size - offset),
                        .is_final = !sd_is_tar(head)};
        return rest.bytes ? sd_parts_add(parts, sd_text_of("(rest)"), rest, err)
                          : sd_fail_memory(err);
    }
    return SD_OK;
}

sd_status sd_list_tar(sd_parts *parts, const sd_checkpoint *input, sd_source *source, sd_error *err)
{
    sd_tar tar = {.source = source};
    sd_status status = SD_OK;
    for (bool found = true; found && status == SD_OK;) {
        status = sd_tar_next(&tar, &found, err);
        if (found && (strcmp(tar.name, "sys_info") == 0 || strcmp(tar.name, "storages") == 0)) {
            sd_parts_free(parts);
            return SD_OK;
        }
        /* macOS puts a file's attributes into a member of their own. */
        if (found && strncmp(sd_base_name(tar.name), "._", 2) != 0)
            status = add_member(parts, input, sd_text_of(tar.name),
                                sd_bytes_range(source, tar.offset, tar.size), err);
    }
    if (status == SD_OK)
        status = add_tar_rest(parts, source, tar.next, err);
    parts->container = SD_IN_ARCHIVE;
    parts->wrapping = "tar";
    sd_choose_only_checkpoint(parts);
    return status;
}

static bool is_pytorch_archive(sd_records *records)
{
    static const char *const marks[] = {"data.pkl", "version", ".data/version", "archive_format"};
    for (size_t i = 0; i < SD_COUNT_OF(marks); i++) {
        if (sd_records_take(records, marks[i], sd_text_of("")) != SD_ABSENT)
            return true;
    }
    return false;
}

/* Several checkpoints may have been unpacked and then zipped together. */
static sd_status add_unpacked(sd_parts *parts, sd_error *err)
{
    const sd_zip *zip = &parts->records.zip;
    sd_part part = {.kind = SD_PART_CHECKPOINT, .what = "another checkpoint", .is_final = true};
    sd_status status = SD_OK;
    for (size_t i = 0; i < zip->count && status == SD_OK; i++) {
        sd_text name = zip->records[i].name;
        if (sd_text_ends(name, PICKLE_NAME) && sd_record_has_content(&zip->records[i]))
            status = sd_parts_add(parts, (sd_text){name.data, name.size - strlen(PICKLE_NAME)},
                                  part, err);
    }
    return status;
}

static bool belongs_to_unpacked(const sd_parts *parts, sd_text name)
{
    for (const char *slash; (slash = sd_text_last(name, '/'));) {
        name.size = (size_t)(slash - name.data);
        const sd_part *part = sd_parts_find(parts, name);
        if (part && !part->bytes)
            return true;
    }
    return false;
}

static sd_status add_record(sd_parts *parts, const sd_checkpoint *input, size_t index,
                            sd_error *err)
{
    sd_zip *zip = &parts->records.zip;
    const sd_zip_record *record = &zip->records[index];
    if (!sd_record_has_content(record) || belongs_to_unpacked(parts, record->name))
        return SD_OK;
    sd_bytes *bytes;
    sd_status status = sd_zip_bytes(&bytes, zip, index, err);
    if (status == SD_ERR_FORMAT)
        bytes = sd_bytes_lost(zip->source, record->size, "its record is damaged");
    else if (status != SD_OK)
        return status;
    return add_member(parts, input, record->name, bytes, err);
}

/* Of the members that may be unpacked. */
static uint64_t unpacked_size(const sd_parts *parts)
{
    const sd_zip *zip = &parts->records.zip;
    uint64_t size = 0;
    for (size_t i = 0; i < zip->count; i++) {
        const sd_part *part = sd_parts_find(parts, zip->records[i].name);
        if (!part || part->kind != SD_PART_OTHER)
            size += sd_min(zip->records[i].size, UINT64_MAX - size);
    }
    return size;
}

sd_status sd_list_zip(sd_parts *parts, const sd_checkpoint *input, sd_source *source, sd_error *err)
{
    /* The zip format says what is wrong with an archive that does not open. */
    sd_status status = sd_records_open(&parts->records, source, NULL);
    if (status == SD_ERR_MEMORY)
        return sd_fail_memory(err);
    if (status == SD_ERR_AMBIGUOUS)
        status = add_unpacked(parts, err);
    else if (status != SD_OK || is_pytorch_archive(&parts->records))
        return SD_OK;
    for (size_t i = 0; i < parts->records.zip.count && status == SD_OK; i++)
        status = add_record(parts, input, i, err);
    if (status == SD_OK)
        status = sd_check_inflation(input, source, unpacked_size(parts), err);
    parts->container = SD_IN_ARCHIVE;
    parts->wrapping = "zip";
    sd_choose_only_checkpoint(parts);
    return status;
}
