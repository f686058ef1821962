#include "io/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

static char *folder_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? strndup(path, slash == path ? 1 : (size_t)(slash - path)) : strdup(".");
}

static sd_status fail_exists(const char *path, sd_error *err)
{
    sd_error_fill(err, SD_ERR_EXISTS, "%s: exists already", path);
    sd_advise(err, "Choose another name, or ask to replace it.");
    return SD_ERR_EXISTS;
}

static sd_status check_target(const char *path, bool replace, sd_error *err)
{
    struct stat info;
    if (lstat(path, &info) != 0)
        return errno == ENOENT && path[0] ? SD_OK : sd_fail_system(err, path, "write", errno);
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode)) {
        sd_error_fill(err, SD_ERR_IO, "%s: cannot write: it is a %s", path,
                      S_ISDIR(info.st_mode) ? "folder" : "device or pipe");
        sd_advise(err, "Name a regular file.");
        return SD_ERR_IO;
    }
    return replace ? SD_OK : fail_exists(path, err);
}

sd_status sd_output_check(const char *path, bool replace, sd_error *err)
{
    sd_status status = check_target(path, replace, err);
    if (status != SD_OK)
        return status;
    char *folder = folder_of(path);
    if (!folder)
        return sd_fail_memory(err);
    if (faccessat(AT_FDCWD, folder, W_OK | X_OK, AT_EACCESS) != 0)
        status = sd_fail_system(err, path, "write in its folder", errno);
    free(folder);
    return status;
}

static char *temporary_name(const char *folder)
{
    uint64_t random;
    char *name;
    if (getrandom(&random, sizeof random, 0) != sizeof random ||
        asprintf(&name, "%s/.statedict-%016" PRIx64 ".tmp", folder, random) < 0)
        return NULL;
    return name;
}

/* A file without a name vanishes even after SIGKILL. Not every file system offers one (NFS does
 * not), and naming it later needs /proc. */
static sd_status create_file(sd_output *output, mode_t mode, sd_error *err)
{
    if (access("/proc/self/fd", X_OK) == 0)
        output->fd = open(output->folder, O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
    if (output->fd >= 0)
        return SD_OK;
    char *name = temporary_name(output->folder);
    if (!name)
        return sd_fail_memory(err);
    output->fd = open(name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
    if (output->fd < 0) {
        int code = errno;
        free(name);
        return sd_fail_system(err, output->path, "create", code);
    }
    output->temporary = name;
    return SD_OK;
}

/* Each part is kept as far as the user may and the file system can. */
static void keep_permissions(const sd_output *output, const struct stat *old)
{
    static const char acl_name[] = "system.posix_acl_access";
    mode_t mode = old->st_mode & 07777;
    if (fchown(output->fd, old->st_uid, old->st_gid) != 0 &&
        fchown(output->fd, (uid_t)-1, old->st_gid) != 0)
        mode &= (mode_t) ~(S_ISUID | S_ISGID);
    fchmod(output->fd, mode);
    char acl[4096];
    ssize_t size = getxattr(output->path, acl_name, acl, sizeof acl);
    if (size > 0)
        fsetxattr(output->fd, acl_name, acl, (size_t)size, 0);
}

sd_status sd_output_open(sd_output *output, const char *path, bool replace, sd_error *err)
{
    *output = (sd_output){.path = path, .fd = -1};
    sd_status status = check_target(path, replace, err);
    if (status != SD_OK)
        return status;
    output->folder = folder_of(path);
    if (!output->folder)
        return sd_fail_memory(err);
    struct stat old;
    output->replaces = replace && lstat(path, &old) == 0;
    bool inherits = output->replaces && stat(path, &old) == 0;
    status = create_file(output, inherits ? 0600 : 0666, err);
    if (status == SD_OK && inherits)
        keep_permissions(output, &old);
    return status;
}

static int link_unnamed(int fd, const char *name)
{
    char self[64];
    snprintf(self, sizeof self, "/proc/self/fd/%d", fd);
    return linkat(AT_FDCWD, self, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0 ? 0 : errno;
}

/* Takes a free name without racing another writer, by the best means that the file system has. */
static int rename_to_free_name(const char *from, const char *to)
{
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0)
        return 0;
    if (errno != EEXIST && link(from, to) == 0) {
        unlink(from);
        return 0;
    }
    if (errno == EEXIST || access(to, F_OK) == 0)
        return EEXIST;
    return rename(from, to) == 0 ? 0 : errno;
}

static int close_under_temporary_name(sd_output *output)
{
    if (!output->temporary) {
        output->temporary = temporary_name(output->folder);
        int code = output->temporary ? link_unnamed(output->fd, output->temporary) : ENOMEM;
        if (code != 0)
            return code;
    }
    /* Network file systems report a failed write only on closing. */
    int closed = output->fd >= 0 ? close(output->fd) : 0;
    output->fd = -1;
    return closed == 0 ? 0 : errno;
}

static int give_name(sd_output *output)
{
    if (!output->temporary && !output->replaces)
        return link_unnamed(output->fd, output->path);
    int code = close_under_temporary_name(output);
    if (code != 0)
        return code;
    if (!output->replaces)
        return rename_to_free_name(output->temporary, output->path);
    return rename(output->temporary, output->path) == 0 ? 0 : errno;
}

/* The rename has happened, so a failure here can no longer be undone or usefully reported. */
void sd_output_flush_folder(const sd_output *output)
{
    int fd = open(output->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

sd_status sd_output_flush(const sd_output *output, sd_error *err)
{
    bool flushed = output->fd < 0 || fsync(output->fd) == 0;
    return flushed ? SD_OK : sd_fail_system(err, output->path, "write", errno);
}

sd_status sd_output_park(sd_output *output, sd_error *err)
{
    sd_status status = sd_output_flush(output, err);
    int code = status == SD_OK ? close_under_temporary_name(output) : 0;
    return code ? sd_fail_system(err, output->path, "write", code) : status;
}

bool sd_output_link(const sd_output *output, const char *file)
{
    char *name = temporary_name(output->folder);
    bool linked = name && link(file, name) == 0;
    if (linked && rename(name, output->path) != 0) {
        unlink(name);
        linked = false;
    }
    free(name);
    return linked;
}

sd_status sd_output_commit(sd_output *output, sd_error *err)
{
    if (output->replaces && sd_output_flush(output, err) != SD_OK)
        return SD_ERR_IO;
    int code = give_name(output);
    if (code == EEXIST)
        return fail_exists(output->path, err);
    if (code != 0)
        return sd_fail_system(err, output->path, "write", code);
    free(output->temporary);
    output->temporary = NULL;
    if (output->replaces)
        sd_output_flush_folder(output);
    return SD_OK;
}

void sd_output_close(sd_output *output)
{
    if (output->fd >= 0)
        close(output->fd);
    if (output->temporary)
        unlink(output->temporary);
    free(output->temporary);
    free(output->folder);
    *output = (sd_output){.fd = -1};
}
