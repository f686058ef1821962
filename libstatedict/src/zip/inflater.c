#include "zip/inflater.h"

#include "base/memory.h"
#include "io/spool.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <zip.h>
#include <zlib.h>

/* A libzip handle serves one thread at a time and is slow to open, so idle ones are kept. */
typedef struct handle {
    struct handle *next_idle;
    const sd_source *source;
    uint64_t source_position;
    zip_error_t source_error;
    zip_t *archive;
    zip_file_t *file;
    uint64_t position; /* within file */
} handle;

struct sd_inflater {
    atomic_size_t references;
    pthread_mutex_t idle_lock;
    handle *idle;
    pthread_mutex_t spill_lock;
    int spill_fd;
    uint64_t spill_size;
};

typedef struct record {
    sd_bytes bytes;
    sd_inflater *inflater;
    size_t index;
    atomic_bool spilled;
    uint64_t spill_offset;
} record;

static zip_int64_t serve_libzip(void *context, void *data, zip_uint64_t size,
                                zip_source_cmd_t command)
{
    handle *h = context;
    zip_int64_t offset;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_OPEN:
        h->source_position = 0;
        return 0;
    case ZIP_SOURCE_READ:
        size = sd_min(size, h->source->size - h->source_position);
        if (sd_source_read(h->source, h->source_position, data, size, NULL) != SD_OK) {
            zip_error_set(&h->source_error, ZIP_ER_READ, 0);
            return -1;
        }
        h->source_position += size;
        return (zip_int64_t)size;
    case ZIP_SOURCE_SEEK:
        offset = zip_source_seek_compute_offset(h->source_position, h->source->size, data, size,
                                                &h->source_error);
        if (offset >= 0)
            h->source_position = (uint64_t)offset;
        return offset < 0 ? -1 : 0;
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)h->source_position;
    case ZIP_SOURCE_STAT:
        zip_stat_init(data);
        ((zip_stat_t *)data)->size = h->source->size;
        ((zip_stat_t *)data)->valid = ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&h->source_error, data, size);
    default:
        return 0;
    }
}

/* libzip reports some failed allocations as damage, which would make a repair drop sound data. */
static bool is_out_of_memory(const zip_error_t *error)
{
    int code = zip_error_code_zip(error);
    return code == ZIP_ER_MEMORY ||
           (code == ZIP_ER_ZLIB && zip_error_code_system(error) == Z_MEM_ERROR);
}

static zip_t *open_archive(zip_source_t *input, int flags, zip_error_t *error)
{
    errno = 0;
    zip_t *archive = input ? zip_open_from_source(input, flags, error) : NULL;
    if (!archive && errno == ENOMEM)
        zip_error_set(error, ZIP_ER_MEMORY, 0);
    return archive;
}

static sd_status fail_libzip(const sd_source *source, zip_error_t *error, sd_error *err)
{
    if (is_out_of_memory(error))
        return sd_fail_memory(err);
    if (zip_error_code_zip(error) == ZIP_ER_CRC || zip_error_code_zip(error) == ZIP_ER_ZLIB)
        return sd_fail_checksum(err, source->name, "a compressed record");
    return sd_fail_damaged(err, source->name, "cannot unpack a compressed record: %s",
                           zip_error_strerror(error));
}

static sd_status open_handle(handle **out, const sd_source *source, sd_error *err)
{
    handle *h = calloc(1, sizeof *h);
    if (!h)
        return sd_fail_memory(err);
    h->source = source;
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *input = zip_source_function_create(serve_libzip, h, &error);
    h->archive = open_archive(input, ZIP_RDONLY, &error);
    sd_status status = SD_OK;
    if (h->archive) {
        *out = h;
    } else {
        status = fail_libzip(source, &error, err);
        zip_source_free(input);
        free(h);
    }
    zip_error_fini(&error);
    return status;
}

/* libzip 1.12 says this of every file that PyTorch saves. We compare the headers ourselves. */
static bool is_header_mismatch(const zip_error_t *error)
{
    enum { DETAIL_MASK = 0xff, HEADER_MISMATCH = 6 }; /* of libzip's zipint.h */
    return zip_error_code_zip(error) == ZIP_ER_INCONS &&
           (zip_error_code_system(error) & DETAIL_MASK) == HEADER_MISMATCH;
}

sd_status sd_libzip_opinion(char *complaint, size_t capacity, const sd_source *source, size_t count,
                            sd_error *err)
{
    handle h = {.source = source};
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *input = zip_source_function_create(serve_libzip, &h, &error);
    zip_t *archive = open_archive(input, ZIP_RDONLY | ZIP_CHECKCONS, &error);
    bool out_of_memory = is_out_of_memory(&error);
    if (archive) {
        bool agrees = (uint64_t)zip_get_num_entries(archive, 0) == count;
        snprintf(complaint, capacity, "%s", agrees ? "" : "another number of records");
        zip_discard(archive);
    } else {
        snprintf(complaint, capacity, "%s",
                 is_header_mismatch(&error) ? "" : zip_error_strerror(&error));
        zip_source_free(input);
    }
    zip_error_fini(&error);
    return out_of_memory ? sd_fail_memory(err) : SD_OK;
}

static void close_stream(sd_cursor *cursor)
{
    sd_inflater *inflater = ((record *)cursor->bytes)->inflater;
    handle *h = cursor->state;
    if (h->file)
        zip_fclose(h->file);
    h->file = NULL;
    pthread_mutex_lock(&inflater->idle_lock);
    h->next_idle = inflater->idle;
    inflater->idle = h;
    pthread_mutex_unlock(&inflater->idle_lock);
}

static sd_status open_stream(sd_cursor *cursor, sd_error *err)
{
    const record *r = (record *)cursor->bytes;
    pthread_mutex_lock(&r->inflater->idle_lock);
    handle *h = r->inflater->idle;
    if (h)
        r->inflater->idle = h->next_idle;
    pthread_mutex_unlock(&r->inflater->idle_lock);
    sd_status status = h ? SD_OK : open_handle(&h, r->bytes.source, err);
    if (!h)
        return status;
    cursor->state = h;
    h->position = 0;
    h->file = zip_fopen_index(h->archive, r->index, 0);
    if (h->file)
        return SD_OK;
    status = fail_libzip(r->bytes.source, zip_get_error(h->archive), err);
    sd_cursor_close(cursor);
    return status;
}

static sd_status read_stream(sd_cursor *cursor, void *buffer, size_t size, sd_error *err)
{
    sd_status status = cursor->state ? SD_OK : open_stream(cursor, err);
    handle *h = cursor->state;
    if (!h)
        return status;
    for (size_t done = 0; done < size;) {
        zip_int64_t count = zip_fread(h->file, (char *)buffer + done, sd_min(size - done, 1 << 30));
        if (count < 0)
            return fail_libzip(h->source, zip_file_get_error(h->file), err);
        if (count == 0)
            return sd_fail_damaged(err, h->source->name,
                                   "damaged: a compressed record is shorter than it claims");
        done += (size_t)count;
        h->position += (uint64_t)count;
    }
    return SD_OK;
}

static sd_status unpack_to_spill(record *r, sd_error *err)
{
    sd_inflater *inflater = r->inflater;
    sd_status status = inflater->spill_fd < 0 ? sd_scratch_file(&inflater->spill_fd, err) : SD_OK;
    char *block = malloc(SD_BLOCK_SIZE);
    if (status == SD_OK && !block)
        status = sd_fail_memory(err);
    sd_cursor cursor = {.bytes = &r->bytes};
    for (uint64_t done = 0; done < r->bytes.size && status == SD_OK; done += SD_BLOCK_SIZE) {
        size_t size = sd_min(r->bytes.size - done, SD_BLOCK_SIZE);
        status = read_stream(&cursor, block, size, err);
        int code =
            status ? 0
                   : sd_os_write_at(inflater->spill_fd, inflater->spill_size + done, block, size);
        if (code != 0) {
            status = sd_fail_system(err, r->bytes.source->name, "unpack to a temporary file", code);
            sd_advise(err, "Set TMPDIR to a folder that has room.");
        }
    }
    sd_cursor_close(&cursor);
    free(block);
    if (status == SD_OK) {
        r->spill_offset = inflater->spill_size;
        inflater->spill_size += r->bytes.size;
        r->spilled = true;
    }
    return status;
}

static sd_status read_record(sd_cursor *cursor, uint64_t offset, void *buffer, size_t size,
                             sd_error *err)
{
    record *r = (record *)cursor->bytes;
    if (!r->spilled) {
        const handle *h = cursor->state;
        if (offset == (h ? h->position : 0))
            return read_stream(cursor, buffer, size, err);
        sd_cursor_close(cursor);
        pthread_mutex_lock(&r->inflater->spill_lock);
        sd_status status = r->spilled ? SD_OK : unpack_to_spill(r, err);
        pthread_mutex_unlock(&r->inflater->spill_lock);
        if (status != SD_OK)
            return status;
    }
    int code = sd_os_read_at(r->inflater->spill_fd, r->spill_offset + offset, buffer, size);
    return code ? sd_fail_system(err, r->bytes.source->name, "read a temporary file", code) : SD_OK;
}

static void destroy_record(sd_bytes *bytes)
{
    sd_inflater_release(((record *)bytes)->inflater);
}

sd_bytes *sd_inflater_bytes(sd_inflater **shared, sd_source *source, size_t index, uint64_t size)
{
    static const sd_bytes_ops ops = {read_record, close_stream, .destroy = destroy_record};
    if (!*shared) {
        *shared = malloc(sizeof **shared);
        if (!*shared)
            return NULL;
        **shared = (sd_inflater){.references = 1,
                                 .idle_lock = PTHREAD_MUTEX_INITIALIZER,
                                 .spill_lock = PTHREAD_MUTEX_INITIALIZER,
                                 .spill_fd = -1};
    }
    record *r = (record *)sd_bytes_new(sizeof *r, &ops, source, size);
    if (!r)
        return NULL;
    r->bytes.sequential = true;
    r->inflater = *shared;
    r->index = index;
    atomic_fetch_add(&r->inflater->references, 1);
    return &r->bytes;
}

void sd_inflater_release(sd_inflater *inflater)
{
    if (!inflater || atomic_fetch_sub(&inflater->references, 1) > 1)
        return;
    while (inflater->idle) {
        handle *h = inflater->idle;
        inflater->idle = h->next_idle;
        zip_discard(h->archive);
        free(h);
    }
    sd_os_close(&inflater->spill_fd);
    free(inflater);
}
