/* Saving over a checkpoint's own file: under a lock, by a patch where that is safe. */
#include "formats/save/target.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

typedef struct held_file {
    int fd;
    bool may_patch; /* it is locked, open for writing, and known by no other name */
} held_file;

/* Whoever reaches a file through a link must keep seeing the old content. */
static bool has_one_name(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISREG(info.st_mode) && info.st_nlink == 1;
}

static sd_status lock(held_file *file, const char *path, sd_error *err)
{
    if (has_one_name(path))
        file->fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    file->may_patch = file->fd >= 0;
    if (file->fd < 0)
        file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->fd < 0)
        return sd_fail_system(err, path, "open", errno);
    if (flock(file->fd, LOCK_EX | LOCK_NB) == 0)
        return SD_OK;
    /* Some network file systems have no locks. There, two replacements still leave a whole file. */
    file->may_patch = false;
    if (errno != EWOULDBLOCK)
        return SD_OK;
    sd_error_fill(err, SD_ERR_CONFLICT, "%s: is locked by another program that is changing it",
                  path);
    sd_advise(err, "Wait until that program has finished, then try again.");
    return SD_ERR_CONFLICT;
}

/* Another editor may have come and gone since the checkpoint was read. Its work must not be lost.
 * Inode numbers are taken afresh, since overlayfs may change them on opening a file to write. */
static sd_status check_current(held_file *file, sd_source *source, sd_error *err)
{
    struct stat held;
    struct stat named;
    struct stat own;
    if (fstat(file->fd, &held) != 0 || stat(source->name, &named) != 0)
        return sd_fail_system(err, source->name, "read", errno);
    bool is_own = fstat(source->fd, &own) == 0 && sd_same_file(&held, &own);
    file->may_patch &= is_own;
    pthread_mutex_lock(&source->stamp_lock);
    bool unchanged =
        is_own ? sd_stamp_equal(sd_stamp_of(&held), source->stamp)
               : source->replaced && sd_stamp_equal(sd_stamp_of(&held), source->replacement_stamp);
    pthread_mutex_unlock(&source->stamp_lock);
    return unchanged && sd_same_file(&held, &named) ? SD_OK : sd_fail_changed(source, err);
}

/* A patch moves no storage, so the checkpoint stays usable once it knows the change as its own. */
static sd_status patch(bool *patched, sd_saving *saving, int fd, sd_error *err)
{
    sd_source *source = saving->checkpoint->source;
    pthread_mutex_lock(&source->stamp_lock);
    sd_status status = sd_find_format(saving->options.format)->patch(patched, saving, fd, err);
    struct stat info;
    if (*patched && fstat(fd, &info) == 0)
        source->stamp = sd_stamp_of(&info);
    pthread_mutex_unlock(&source->stamp_lock);
    return status;
}

static sd_status replace(const sd_saving *saving, sd_error *err)
{
    sd_source *source = saving->checkpoint->source;
    sd_status status = sd_checkpoint_save(saving->checkpoint, saving->path, &saving->options, err);
    struct stat info;
    if (status == SD_OK && !saving->options.dry_run && stat(source->name, &info) == 0) {
        pthread_mutex_lock(&source->stamp_lock);
        source->replaced = true;
        source->replacement_stamp = sd_stamp_of(&info);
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
        sd_error_fill(err, SD_ERR_UNSUPPORTED, "%s: a pipe cannot be changed in place", name);
    else if (format && !format->write)
        sd_error_fill(err, SD_ERR_UNSUPPORTED,
                      "%s: cannot be changed in place, since the %s format is read only", name,
                      format->name);
    else if (wrapping)
        sd_error_fill(err, SD_ERR_UNSUPPORTED,
                      "%s: cannot be changed in place, since it is packed in a %s archive", name,
                      wrapping);
    else if (!checkpoint->source || checkpoint->source->fd < 0)
        return sd_fail(err, SD_ERR_ARGUMENT, "%s: was not opened from a file", name);
    else
        return SD_OK;
    sd_advise(err, "Save it under another name, as an ordinary checkpoint.");
    return SD_ERR_UNSUPPORTED;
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
    if (file.fd >= 0)
        close(file.fd);
    return status;
}
