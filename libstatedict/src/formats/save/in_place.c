/* Saving over a checkpoint's own file: under a lock, by a patch where that is safe. */
#include "formats/save/target.h"

#include <errno.h>

typedef struct held_file {
    int fd;
    bool may_patch; /* it is locked, open for writing, and known by no other name */
} held_file;

static sd_status lock(held_file *file, const char *path, sd_error *err)
{
    /* Whoever reaches a file through a link must keep seeing the old content. */
    sd_file_info info = sd_os_lstat(path);
    file->may_patch = info.kind == SD_FILE_REGULAR && info.links == 1 &&
                      sd_os_open(&file->fd, path, SD_OPEN_EDIT) == 0;
    int code = file->may_patch ? 0 : sd_os_open(&file->fd, path, SD_OPEN_READ);
    if (code)
        return sd_fail_system(err, path, "open", code);
    code = sd_os_lock(file->fd);
    /* Some network file systems have no locks. There, two replacements still leave a whole file. */
    file->may_patch &= code == 0;
    if (code != EWOULDBLOCK)
        return SD_OK;
    return sd_fail_with(err, SD_CAUSE_LOCKED,
                        "%s: is locked by another program that is changing it", path);
}

/* Another editor may have come and gone since the checkpoint was read. Its work must not be lost.
 * Inode numbers are taken afresh, since overlayfs may change them on opening a file to write. */
static sd_status check_current(held_file *file, sd_source *source, sd_error *err)
{
    sd_file_info held = sd_os_fstat(file->fd);
    sd_file_info named = sd_os_stat(source->name);
    if (held.error || named.error)
        return sd_fail_system(err, source->name, "read", held.error ? held.error : named.error);
    bool is_own = sd_same_file(held, sd_os_fstat(source->fd));
    file->may_patch &= is_own;
    pthread_mutex_lock(&source->stamp_lock);
    bool unchanged =
        is_own ? sd_stamp_equal(held.stamp, source->stamp)
               : source->replaced && sd_stamp_equal(held.stamp, source->replacement_stamp);
    pthread_mutex_unlock(&source->stamp_lock);
    return unchanged && sd_same_file(held, named) ? SD_OK : sd_fail_changed(source, err);
}

/* A patch moves no storage, so the checkpoint stays usable once it knows the change as its own. */
static sd_status patch(bool *patched, sd_saving *saving, int fd, sd_error *err)
{
    sd_source *source = saving->checkpoint->source;
    pthread_mutex_lock(&source->stamp_lock);
    sd_status status = sd_find_format(saving->options.format)->patch(patched, saving, fd, err);
    if (*patched)
        source->stamp = sd_os_fstat(fd).stamp;
    pthread_mutex_unlock(&source->stamp_lock);
    return status;
}

static sd_status replace(const sd_saving *saving, sd_error *err)
{
    sd_source *source = saving->checkpoint->source;
    sd_status status = sd_checkpoint_save(saving->checkpoint, saving->path, &saving->options, err);
    sd_file_info info = sd_os_stat(source->name);
    if (status == SD_OK && !saving->options.dry_run && !info.error) {
        pthread_mutex_lock(&source->stamp_lock);
        source->replaced = true;
        source->replacement_stamp = info.stamp;
        pthread_mutex_unlock(&source->stamp_lock);
    }
    return status;
}

sd_status sd_checkpoint_can_save_in_place(const sd_checkpoint *checkpoint, sd_error *err)
{
    const char *name = checkpoint->name;
    const char *wrapping = checkpoint->wrapping;
    const sd_format_ops *format = sd_find_format(checkpoint->format);
    if (wrapping && strcmp(wrapping, "pipe") == 0)
        return sd_fail_with(err, SD_CAUSE_NOT_IN_PLACE, "%s: a pipe cannot be changed in place",
                            name);
    if (format && !format->write)
        return sd_fail_with(err, SD_CAUSE_NOT_IN_PLACE,
                            "%s: cannot be changed in place, since the %s format is read only",
                            name, format->name);
    if (wrapping)
        return sd_fail_with(err, SD_CAUSE_NOT_IN_PLACE,
                            "%s: cannot be changed in place, since it is packed in a %s archive",
                            name, wrapping);
    if (!checkpoint->source || checkpoint->source->fd < 0)
        return sd_fail(err, SD_ERR_ARGUMENT, "%s: was not opened from a file", name);
    return SD_OK;
}

sd_status sd_checkpoint_save_in_place(const sd_checkpoint *checkpoint,
                                      const sd_save_options *options, sd_error *err)
{
    sd_source *source = checkpoint->source;
    sd_status status = sd_checkpoint_can_save_in_place(checkpoint, err);
    if (status != SD_OK)
        return status;
    sd_saving saving = {.checkpoint = checkpoint, .path = source->name};
    if (sd_options_take(&saving.options, sizeof saving.options, options, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    if ((saving.options.format && saving.options.format != checkpoint->format) ||
        (saving.options.max_shard_size > 0 && !sd_format_is_sharded(checkpoint->format)))
        return sd_fail(err, SD_ERR_ARGUMENT, "%s: saving in place keeps a file's format",
                       checkpoint->name);
    saving.options.format = checkpoint->format;
    saving.options.replace = true;
    saving.work = sd_work_start(saving.options.work);

    held_file file = {.fd = -1};
    bool patched = false;
    status = lock(&file, source->name, err);
    if (status == SD_OK)
        status = check_current(&file, source, err);
    if (status == SD_OK && file.may_patch && !checkpoint->repaired &&
        sd_find_format(checkpoint->format)->patch)
        status = patch(&patched, &saving, file.fd, err);
    if (status == SD_OK && patched && !saving.options.dry_run)
        sd_saving_written(&saving, saving.path);
    if (status == SD_OK && !patched)
        status = replace(&saving, err);
    sd_os_close(&file.fd);
    return status;
}
