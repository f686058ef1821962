#include "io/source.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

sd_stamp sd_stamp_of(const struct stat *info)
{
    return (sd_stamp){info->st_size, info->st_mtim};
}

bool sd_stamp_equal(sd_stamp a, sd_stamp b)
{
    return a.size == b.size && a.modified.tv_sec == b.modified.tv_sec &&
           a.modified.tv_nsec == b.modified.tv_nsec;
}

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

static sd_status check_regular(int fd, const char *path, struct stat *info, sd_error *err)
{
    if (fstat(fd, info) != 0)
        return sd_fail_system(err, path, "read", errno);
    if (S_ISREG(info->st_mode))
        return SD_OK;
    bool folder = S_ISDIR(info->st_mode);
    sd_error_fill(err, SD_ERR_FORMAT, "%s: is a %s, not a checkpoint file", path,
                  folder       ? "folder"
                  : isatty(fd) ? "terminal"
                               : "pipe or device");
    sd_advise(err, folder ? "Name a file in it." : "Name a file, or pipe one into the input -.");
    return SD_ERR_FORMAT;
}

sd_status sd_source_adopt(sd_source **out, const char *name, int fd, bool map, sd_error *err)
{
    *out = NULL;
    struct stat info;
    sd_status status = check_regular(fd, name, &info, err);
    if (status == SD_OK)
        status = sd_source_wrap(out, name, NULL, (size_t)info.st_size, err);
    if (status != SD_OK) {
        close(fd);
        return status;
    }
    sd_source *source = *out;
    source->fd = fd;
    source->stamp = sd_stamp_of(&info);
    /* Tensors are read in long runs, and this doubles the kernel's read-ahead for them. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    if (map && source->size > 0) {
        void *mapping = mmap(NULL, source->size, PROT_READ, MAP_SHARED, fd, 0);
        source->memory = mapping == MAP_FAILED ? NULL : mapping;
    }
    return SD_OK;
}

/* Without O_NONBLOCK, opening a pipe would wait for a writer. */
static int open_file(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

sd_status sd_source_open_one_of_many(sd_source **out, const char *path, bool map, sd_error *err)
{
    *out = NULL;
    int fd = open_file(path);
    if (fd < 0)
        return sd_fail_system(err, path, "open", errno);
    /* A new descriptor has the lowest free number, so all those below it are in use. */
    struct rlimit limit;
    bool scarce = getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd >= limit.rlim_cur / 2;
    sd_status status = sd_source_adopt(out, path, fd, map && !scarce, err);
    if (status == SD_OK && scarce && ((*out)->closed_path = realpath(path, NULL))) {
        close(fd);
        (*out)->fd = -1;
    }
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
    if (source->fd >= 0) {
        if (source->memory)
            munmap((void *)source->memory, source->size);
        close(source->fd);
    }
    if (source->release)
        source->release(source->context);
    free(source->closed_path);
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

int sd_read_at(int fd, uint64_t offset, void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fd, (char *)buffer + done, size - done, (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return count == 0 ? -1 : errno;
    }
    return 0;
}

int sd_write_at(int fd, uint64_t offset, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return count == 0 ? ENOSPC : errno;
    }
    return 0;
}

sd_status sd_fail_changed(const sd_source *source, sd_error *err)
{
    sd_error_fill(err, SD_ERR_IO, "%s: changed while it was being read", source->name);
    sd_advise(err, "Wait until the program that writes it has finished, then try again.");
    return SD_ERR_IO;
}

static sd_status check_same(const sd_source *source, int fd, sd_error *err)
{
    struct stat info;
    pthread_mutex_t *lock = (pthread_mutex_t *)&source->stamp_lock;
    pthread_mutex_lock(lock);
    int code = fstat(fd, &info) == 0 ? 0 : errno;
    bool same = code == 0 && sd_stamp_equal(sd_stamp_of(&info), source->stamp);
    pthread_mutex_unlock(lock);
    if (code != 0)
        return sd_fail_system(err, source->name, "read", code);
    return same ? SD_OK : sd_fail_changed(source, err);
}

static sd_status read_file(const sd_source *source, int fd, uint64_t offset, void *buffer,
                           size_t size, sd_error *err)
{
    int code = sd_read_at(fd, offset, buffer, size);
    if (code < 0)
        return sd_fail_changed(source, err);
    return code ? sd_fail_system(err, source->name, "read", code) : SD_OK;
}

/* Another file may have taken its name meanwhile, so each read is checked. */
static sd_status read_closed_file(const sd_source *source, uint64_t offset, void *buffer,
                                  size_t size, sd_error *err)
{
    int fd = open_file(source->closed_path);
    if (fd < 0)
        return sd_fail_system(err, source->name, "open", errno);
    sd_status status = read_file(source, fd, offset, buffer, size, err);
    if (status == SD_OK)
        status = check_same(source, fd, err);
    close(fd);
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
        madvise((void *)source->memory, source->size, MADV_DONTNEED);
}

sd_status sd_source_check_unchanged(const sd_source *source, sd_error *err)
{
    source = source->whole ? source->whole : source;
    return source->fd < 0 ? SD_OK : check_same(source, source->fd, err);
}

sd_status sd_scratch_file(int *fd, sd_error *err)
{
    const char *folder = secure_getenv("TMPDIR");
    if (!folder || !folder[0])
        folder = "/var/tmp";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/statedict-XXXXXX", folder);
    *fd = mkostemp(path, O_CLOEXEC);
    if (*fd < 0) {
        sd_error_fill_system(err, folder, "create a temporary file", errno);
        sd_advise(err, "Set TMPDIR to a folder that has room and that you may write to.");
        return SD_ERR_IO;
    }
    unlink(path);
    return SD_OK;
}
