#include "io/held_file.h"

#include "io/output.h"

#include <errno.h>

enum { LEASE_TRIES = 3 };

void sd_held_accept(sd_source *source, sd_file_info version)
{
    pthread_mutex_lock(&source->stamp_lock);
    source->opened = source->named = version;
    pthread_mutex_unlock(&source->stamp_lock);
}

static sd_status open_by_name(sd_held_file *file, bool *is_writable, sd_error *err)
{
    /* Whoever reaches a file through a link must keep seeing the old content. */
    const char *path = file->source->name;
    sd_file_info info = sd_os_lstat(path);
    *is_writable = info.kind == SD_FILE_REGULAR && info.links == 1 &&
                   sd_os_open(&file->fd, path, SD_OPEN_EDIT) == 0;
    int code = *is_writable ? 0 : sd_os_open(&file->fd, path, SD_OPEN_READ);
    return code ? sd_fail_open(path, code, err) : SD_OK;
}

/* Opening a file to write makes overlayfs copy it, which changes its status time and perhaps its
 * inode number. So both are taken afresh. */
static void share_with_source(sd_held_file *file, bool is_writable)
{
    sd_source *source = file->source;
    sd_file_info held = sd_os_fstat(file->fd);
    if (source->fd < 0 || !sd_same_file(held, sd_os_fstat(source->fd)) ||
        !sd_stamp_equal(held.stamp, sd_source_named_file(source).stamp))
        return;
    if (is_writable) {
        sd_held_accept(source, held);
        file->is_writable = sd_os_redirect(file->fd, source->fd) == 0;
    }
    sd_os_close(&file->fd);
}

static int locked_descriptor(const sd_held_file *file)
{
    return file->fd >= 0 ? file->fd : file->source->fd;
}

sd_status sd_held_file_take(sd_held_file *file, sd_source *source, sd_error *err)
{
    *file = (sd_held_file){.fd = -1};
    if (atomic_exchange(&source->is_held, true))
        return sd_fail_locked(source->name, err);
    file->source = source;
    bool is_writable = false;
    sd_status status = sd_source_check_name(source, source->name, err);
    if (status == SD_OK)
        status = open_by_name(file, &is_writable, err);
    if (status != SD_OK)
        return status;
    share_with_source(file, is_writable);
    int code = sd_os_lock(locked_descriptor(file));
    if (code == EWOULDBLOCK)
        return sd_fail_locked(source->name, err);
    /* Some network file systems have no locks. There, two replacements still leave a whole file. */
    file->may_patch = file->is_writable && code == 0;
    /* Another editor may have come and gone since the first check. */
    return sd_source_check_name(source, source->name, err);
}

/* Programs that watch a file wait for its writer to close it. */
static void make_read_only(const sd_source *source)
{
    int fd;
    if (sd_os_open(&fd, source->name, SD_OPEN_READ) == 0 &&
        sd_same_file(sd_os_fstat(fd), sd_os_fstat(source->fd)))
        sd_os_redirect(fd, source->fd);
    sd_os_close(&fd);
}

void sd_held_file_release(sd_held_file *file)
{
    if (!file->source)
        return;
    if (locked_descriptor(file) >= 0)
        sd_os_unlock(locked_descriptor(file));
    sd_os_close(&file->fd);
    if (file->is_writable)
        make_read_only(file->source);
    atomic_store(&file->source->is_held, false);
}

/* With a lease, no program can get between the check and the change. One that has just opened the
 * file prevents the lease, and gets a moment to show whether it writes. */
static bool begin_change(sd_source *source)
{
    for (int tries = 1; sd_os_take_lease(source->fd) == EAGAIN && tries < LEASE_TRIES; tries++)
        sd_os_sleep(1);
    pthread_mutex_lock(&source->stamp_lock);
    return sd_same_version(source->named, sd_os_fstat(source->fd));
}

/* The size that the change leads to is known, so any other is another program's doing. */
static sd_status end_change(sd_source *source, int code, uint64_t size, sd_error *err)
{
    sd_file_info now = sd_os_fstat(source->fd);
    if (code == 0)
        code = now.error ? now.error : now.stamp.size != size ? SD_NOT_AS_EXPECTED : 0;
    if (code != SD_NOT_AS_EXPECTED && !now.error)
        source->opened = source->named = now;
    pthread_mutex_unlock(&source->stamp_lock);
    sd_os_end_lease(source->fd);
    if (code == SD_NOT_AS_EXPECTED)
        return sd_fail_outdated(source->name, err);
    return code ? sd_fail_system(err, source->name, "write", code) : SD_OK;
}

sd_status sd_held_write(sd_source *source, uint64_t offset, const void *data, size_t size,
                        bool in_one_call, sd_error *err)
{
    int code = !begin_change(source) ? SD_NOT_AS_EXPECTED
               : in_one_call         ? sd_os_write_once(source->fd, offset, data, size)
                                     : sd_os_write_at(source->fd, offset, data, size);
    uint64_t before = source->named.stamp.size;
    return end_change(source, code, offset + size > before ? offset + size : before, err);
}

sd_status sd_held_truncate(sd_source *source, uint64_t size, sd_error *err)
{
    int code = begin_change(source) ? sd_os_truncate(source->fd, size) : SD_NOT_AS_EXPECTED;
    return end_change(source, code, size, err);
}
