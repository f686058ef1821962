#include "zip/patch.h"

#include "io/held_file.h"
#include "io/output.h"
#include "zip/writer.h"

enum {
    SECTOR_SIZE = 512,
    ALIGNMENT = 64,
    /* The most that a record and its entry take, apart from the name and the content. */
    RECORD_OVERHEAD = SD_ZIP_LOCAL_SIZE + 28 + 4 + ALIGNMENT + 24 + SD_ZIP_CENTRAL_SIZE + 28,
};

static sd_zip_ending ending_for_old_directory(const sd_zip *zip, uint64_t position)
{
    return sd_zip_make_ending(position, zip->directory_offset, zip->directory_size, zip->count);
}

/* The size of the end records and comment at the start of bytes; 0 unless they are the zip's. */
static size_t size_of_own_ending(const sd_zip *zip, const uint8_t *bytes)
{
    bool zip64 = sd_load_le(bytes, 4) == SD_ZIP_END64_MAGIC;
    const uint8_t *end = zip64 ? bytes + SD_ZIP_END64_SIZE + SD_ZIP_LOCATOR_SIZE : bytes;
    uint64_t offset = zip64 ? sd_load_le(bytes + 48, 8) : sd_load_le(end + 16, 4);
    if (sd_load_le(end, 4) != SD_ZIP_END_MAGIC || offset != zip->directory_offset)
        return 0;
    return (size_t)(end - bytes) + SD_ZIP_END_SIZE + sd_load_le(end + 20, 2);
}

sd_status sd_zip_settled_size(uint64_t *size, const sd_zip *zip, sd_error *err)
{
    sd_zip_ending first;
    sd_zip_ending last;
    uint64_t first_position = zip->directory_offset + zip->directory_size;
    *size = zip->source->size;
    if (*size - first_position < 2 * sizeof last || *size % SECTOR_SIZE != sizeof last)
        return SD_OK;
    uint64_t last_position = *size - sizeof last;
    sd_status status = sd_source_read(zip->source, first_position, &first, sizeof first, err);
    if (status == SD_OK)
        status = sd_source_read(zip->source, last_position, &last, sizeof last, err);
    if (status != SD_OK)
        return status;
    sd_zip_ending of_step_1 = ending_for_old_directory(zip, last_position);
    size_t first_size = size_of_own_ending(zip, first.bytes);
    if (memcmp(&last, &of_step_1, sizeof last) == 0 && first_size > 0 &&
        first_size <= last_position - first_position)
        *size = first_position + first_size;
    return SD_OK;
}

/* A record's entry in the directory, as it is written there. */
static sd_text entry_of(const sd_zip_record *record)
{
    const char *entry = record->name.data - SD_ZIP_CENTRAL_SIZE;
    size_t rest = sd_load_le(entry + 30, 2) + sd_load_le(entry + 32, 2);
    return (sd_text){entry, SD_ZIP_CENTRAL_SIZE + record->name.size + rest};
}

/* One patch in progress. */
typedef struct patcher {
    const sd_zip *zip;
    const sd_zip_patch *patch;
    sd_file_info before;
    uint64_t start;     /* of what is appended */
    uint64_t kept_size; /* of the entries that stay */
    uint64_t ending_position;
    sd_zip_ending new_ending;
} patcher;

static void plan(patcher *p)
{
    for (size_t i = 0; i < p->zip->count; i++)
        p->kept_size += p->patch->dropped[i] ? 0 : entry_of(&p->zip->records[i]).size;
    size_t name_size = p->patch->folder.size + 1 + strlen(p->patch->name);
    uint64_t most = RECORD_OVERHEAD + 2 * name_size + p->patch->content.size + p->kept_size;
    p->ending_position = (p->start + most + SECTOR_SIZE - 1) / SECTOR_SIZE * SECTOR_SIZE;
}

/* The directory has the CRC of every record, so it stands for the file's content. */
static bool has_old_directory(const sd_zip *zip)
{
    uint8_t block[16 << 10];
    for (uint64_t done = 0; done < zip->directory_size; done += sizeof block) {
        size_t size = sd_min(zip->directory_size - done, sizeof block);
        if (sd_source_read(zip->source, zip->directory_offset + done, block, size, NULL) != SD_OK ||
            memcmp(block, zip->directory + done, size) != 0)
            return false;
    }
    return true;
}

/* Flushes after a change that gave this status. From now on the file's time says little: it may be
 * too coarse to tell our change from another program's, and a file server may set it late. */
static sd_status flush(const patcher *p, sd_status status, sd_error *err)
{
    sd_source *file = p->patch->file;
    if (status != SD_OK)
        return status;
    int code = sd_os_flush(file->fd, true);
    if (code)
        return sd_fail_system(err, file->name, "write", code);
    sd_file_info now = sd_os_fstat(file->fd);
    if (now.stamp.size != sd_source_named_file(file).stamp.size || !has_old_directory(p->zip)) {
        sd_held_accept(file, p->before); /* so that no later step or save takes it for ours */
        return sd_fail_outdated(file->name, err);
    }
    sd_held_accept(file, now);
    return SD_OK;
}

static sd_status cut_to_start(const patcher *p, sd_error *err)
{
    return flush(p, sd_held_truncate(p->patch->file, p->start, err), err);
}

static sd_status write_ending(const patcher *p, sd_zip_ending ending, sd_error *err)
{
    return flush(
        p, sd_held_write(p->patch->file, p->ending_position, &ending, sizeof ending, true, err),
        err);
}

static sd_status write_record_and_directory(patcher *p, sd_work *work, sd_error *err)
{
    static const char zeros[SECTOR_SIZE + RECORD_OVERHEAD];
    const sd_zip *zip = p->zip;
    sd_sink sink = sd_sink_start(zip->source->fd, zip->source->name, work, err);
    sink.patched = p->patch->file;
    sink.position = p->start;
    sd_zip_writer writer = {.sink = &sink, .folder = p->patch->folder, .alignment = ALIGNMENT};
    sd_zip_add_text(&writer, p->patch->name, p->patch->content);

    uint64_t size = writer.directory.size + p->kept_size;
    uint64_t offset = p->ending_position - size;
    if (sink.status == SD_OK && !writer.directory.failed)
        sd_sink_add(&sink, zeros, offset - sink.position);
    sd_sink_add_buffer(&sink, &writer.directory);
    sd_buffer_free(&writer.directory);
    for (size_t i = 0; i < zip->count; i++) {
        if (p->patch->dropped[i])
            continue;
        sd_text entry = entry_of(&zip->records[i]);
        sd_sink_add(&sink, entry.data, entry.size);
        writer.count++;
    }
    p->new_ending = sd_zip_make_ending(p->ending_position, offset, size, writer.count);
    return flush(p, sd_sink_finish(&sink), err);
}

sd_status sd_zip_apply_patch(const sd_zip *zip, const sd_zip_patch *patch, sd_work *work,
                             sd_error *err)
{
    patcher p = {.zip = zip, .patch = patch, .before = sd_source_named_file(patch->file)};
    sd_status status = sd_zip_settled_size(&p.start, zip, err);
    if (status == SD_OK && p.start < zip->source->size)
        status = cut_to_start(&p, err);
    if (status != SD_OK)
        return status;
    plan(&p);
    status = write_ending(&p, ending_for_old_directory(zip, p.ending_position), err);
    if (status == SD_OK)
        status = write_record_and_directory(&p, work, err);
    /* A last chance to cancel. */
    if (status == SD_OK)
        status = sd_work_advance(work, 0, err);
    if (status == SD_OK)
        status = write_ending(&p, p.new_ending, err);
    if (status == SD_OK)
        status = sd_source_check_name(patch->file, patch->file->name, err);
    /* If this fails too, the file is left as by an interruption, or as another program wrote it. */
    if (status != SD_OK)
        cut_to_start(&p, NULL);
    return status;
}
