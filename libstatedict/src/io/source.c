#include "io/source.h"

#include "io/output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

sd_status sd_source_wrap(sd_source **out, const char *name, const void *data, size_t size,
                         sd_error *err)
{
    size_t name_size = strlen(name) + 1;
    sd_source *source = *out = calloc(1, sizeof *source + name_size);
    if (!source)
        return sd_fail_memory(err);
    atomic_init(&source->references, 1);
    source->name = memcpy(source + 1, name, name_size);
    source->size = size;
    source->fd = -1;
    source->memory = data;
    source->stamp_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    source->strips_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    return SD_OK;
}

static sd_status fail_cut_off(const sd_source *source, uint64_t offset, uint64_t size,
                              sd_error *err)
{
    return sd_fail_damaged(err, source->name,
                           "cut off: it has %" PRIu64 " bytes, but refers to %" PRIu64
                           " more at byte %" PRIu64,
                           source->size, size, offset);
}

static sd_status check_regular(int fd, const char *path, sd_file_info info, sd_error *err)
{
    if (info.error)
        return sd_fail_system(err, path, "read", info.error);
    if (info.kind == SD_FILE_REGULAR)
        return SD_OK;
    bool folder = info.kind == SD_FILE_FOLDER;
    sd_error_fill_cause(err, SD_CAUSE_NOT_A_CHECKPOINT, "%s: is a %s, not a checkpoint file", path,
                        folder                  ? "folder"
                        : sd_os_is_terminal(fd) ? "terminal"
                                                : "pipe or device");
    sd_advise(err, folder ? "Name a file in it." : "Name a file, or pipe one into the input -.");
    return SD_ERR_FORMAT;
}

sd_status sd_source_adopt(sd_source **out, const char *name, int fd, bool map, sd_error *err)
{
    *out = NULL;
    sd_file_info info = sd_os_fstat(fd);
    sd_status status = check_regular(fd, name, info, err);
    if (status == SD_OK)
        status = sd_source_wrap(out, name, NULL, info.stamp.size, err);
    if (status != SD_OK) {
        sd_os_close(&fd);
        return status;
    }
    sd_source *source = *out;
    source->fd = fd;
    source->opened = source->named = info;
    if (strcmp(name, "-") != 0 && !(source->path = sd_os_absolute_path(name))) {
        sd_source_release(source);
        *out = NULL;
        return sd_fail_memory(err);
    }
    sd_os_expect_reads(fd, 0, 0);
    if (map && source->size > 0)
        source->memory = sd_os_map(fd, source->size);
    return SD_OK;
}

sd_status sd_fail_open(const char *path, int code, sd_error *err)
{
    return code == EWOULDBLOCK ? sd_fail_locked(path, err)
                               : sd_fail_system(err, path, "open", code);
}

sd_status sd_source_open_one_of_many(sd_source **out, const char *path, bool map, sd_error *err)
{
    *out = NULL;
    int fd;
    int code = sd_os_open(&fd, path, SD_OPEN_READ);
    if (code)
        return sd_fail_open(path, code, err);
    bool scarce = sd_os_descriptors_used(fd, 50);
    sd_status status = sd_source_adopt(out, path, fd, map && !scarce, err);
    if (status == SD_OK && scarce && ((*out)->closed_path = sd_os_real_path(path)))
        sd_os_close(&(*out)->fd);
    return status;
}

sd_status sd_source_slice(sd_source **out, sd_source *source, uint64_t offset, uint64_t size,
                          sd_error *err)
{
    *out = NULL;
    if (!sd_source_has(source, offset, size))
        return fail_cut_off(source, offset, size, err);
    sd_status status = sd_source_wrap(out, source->name, NULL, size, err);
    if (status == SD_OK) {
        (*out)->whole = sd_source_retain(source->whole ? source->whole : source);
        (*out)->start = source->start + offset;
    }
    return status;
}

sd_status sd_source_copy(sd_source **out, const char *name, const void *data, size_t size,
                         sd_error *err)
{
    *out = NULL;
    void *copy = malloc(size + 1);
    sd_status status =
        copy ? sd_source_wrap(out, name, memcpy(copy, data, size), size, err) : sd_fail_memory(err);
    if (status != SD_OK) {
        free(copy);
        return status;
    }
    (*out)->release = free;
    (*out)->context = copy;
    return SD_OK;
}

sd_source *sd_source_retain(sd_source *source)
{
    atomic_fetch_add(&source->references, 1);
    return source;
}

static void destroy(sd_source *source)
{
    if (source->fd >= 0 && source->memory)
        sd_os_unmap(source->memory, source->size);
    sd_os_close(&source->fd);
    if (source->release)
        source->release(source->context);
    free(source->strips);
    free(source->closed_path);
    free(source->path);
    free(source);
}

void sd_source_release(sd_source *source)
{
    while (source && atomic_fetch_sub(&source->references, 1) == 1) {
        sd_source *whole = source->whole;
        destroy(source);
        source = whole;
    }
}

sd_status sd_fail_changed(const sd_source *source, sd_error *err)
{
    return sd_fail_with(err, SD_CAUSE_CHANGED, "%s: changed while it was being read", source->name);
}

static sd_status check_same(const sd_source *source, int fd, sd_error *err)
{
    pthread_mutex_t *lock = (pthread_mutex_t *)&source->stamp_lock;
    pthread_mutex_lock(lock);
    sd_file_info info = sd_os_fstat(fd);
    bool same = source->closed_path ? sd_same_version(info, source->opened)
                                    : sd_stamp_equal(info.stamp, source->opened.stamp);
    pthread_mutex_unlock(lock);
    if (info.error)
        return sd_fail_system(err, source->name, "read", info.error);
    return same ? SD_OK : sd_fail_changed(source, err);
}

static sd_status read_file(const sd_source *source, int fd, uint64_t offset, void *buffer,
                           size_t size, sd_error *err)
{
    int code = sd_os_read_at(fd, offset, buffer, size);
    if (code < 0)
        return sd_fail_changed(source, err);
    return code ? sd_fail_system(err, source->name, "read", code) : SD_OK;
}

/* Another file may have taken its name meanwhile, so each read is checked. */
static sd_status read_closed_file(const sd_source *source, uint64_t offset, void *buffer,
                                  size_t size, sd_error *err)
{
    int fd;
    int code = sd_os_open(&fd, source->closed_path, SD_OPEN_READ);
    if (code)
        return sd_fail_open(source->name, code, err);
    sd_status status = read_file(source, fd, offset, buffer, size, err);
    if (status == SD_OK)
        status = check_same(source, fd, err);
    sd_os_close(&fd);
    return status;
}

sd_status sd_source_read(const sd_source *source, uint64_t offset, void *buffer, size_t size,
                         sd_error *err)
{
    if (!sd_source_has(source, offset, size))
        return fail_cut_off(source, offset, size, err);
    offset += source->start;
    source = source->whole ? source->whole : source;
    if (source->fd >= 0)
        return read_file(source, source->fd, offset, buffer, size, err);
    if (source->closed_path)
        return read_closed_file(source, offset, buffer, size, err);
    if (size > 0)
        memcpy(buffer, source->memory + offset, size);
    return SD_OK;
}

void sd_source_drop_pages(const sd_source *source)
{
    if (source->fd >= 0 && source->memory)
        sd_os_drop_pages(source->fd, source->memory, source->size);
}

sd_status sd_source_check_unchanged(const sd_source *source, sd_error *err)
{
    source = source->whole ? source->whole : source;
    return source->fd < 0 ? SD_OK : check_same(source, source->fd, err);
}

sd_file_info sd_source_named_file(const sd_source *source)
{
    pthread_mutex_t *lock = (pthread_mutex_t *)&source->stamp_lock;
    pthread_mutex_lock(lock);
    sd_file_info named = source->named;
    pthread_mutex_unlock(lock);
    return named;
}

sd_status sd_source_check_name(const sd_source *source, const char *path, sd_error *err)
{
    sd_file_info named = sd_source_named_file(source);
    sd_file_info now = sd_os_stat(path);
    if (now.error && now.error != ENOENT)
        return sd_fail_system(err, path, "read", now.error);
    return sd_file_unchanged(named, now) ? SD_OK : sd_fail_outdated(path, err);
}

static void set_named_file(sd_source *source, sd_file_info named)
{
    pthread_mutex_lock(&source->stamp_lock);
    source->named = named;
    pthread_mutex_unlock(&source->stamp_lock);
}

void sd_source_note_written(sd_source *source, sd_file_info written)
{
    sd_file_info now = source->path ? sd_os_stat(source->path) : (sd_file_info){.error = ENOENT};
    if (sd_same_version(now, written))
        set_named_file(source, now);
}

void sd_source_note_removed(sd_source *source)
{
    set_named_file(source, (sd_file_info){.error = ENOENT});
}
