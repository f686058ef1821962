#include "io/output.h"

#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *sd_folder_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? strndup(path, slash == path ? 1 : (size_t)(slash - path)) : strdup(".");
}

char *sd_path_beside(const char *path, const char *name)
{
    char *joined;
    return asprintf(&joined, "%.*s%s", (int)(sd_base_name(path) - path), path, name) < 0 ? NULL
                                                                                         : joined;
}

sd_status sd_fail_outdated(const char *path, sd_error *err)
{
    return sd_fail_with(
        err, SD_CAUSE_CHANGED,
        "%s: changed while it was being edited, so it is left as the other program wrote it", path);
}

sd_status sd_fail_locked(const char *path, sd_error *err)
{
    return sd_fail_with(err, SD_CAUSE_LOCKED,
                        "%s: is locked by another program that is changing it", path);
}

static sd_status fail_exists(const char *path, sd_error *err)
{
    return sd_fail_with(err, SD_CAUSE_FILE_EXISTS, "%s: exists already", path);
}

static sd_status check_target(const char *path, bool replace, sd_error *err)
{
    sd_file_kind kind = sd_os_stat(path).kind;
    if (kind == SD_FILE_FOLDER)
        return sd_fail_with(err, SD_CAUSE_OUTPUT_IS_FOLDER, "%s: cannot write: it is a folder",
                            path);
    bool is_stream = kind == SD_FILE_PIPE || kind == SD_FILE_DEVICE;
    if (is_stream || sd_os_names_descriptor(path)) {
        sd_error_fill(err, SD_ERR_IO, "%s: cannot write: it %s", path,
                      is_stream ? "is a device or pipe"
                                : "stands for a descriptor, such as the standard output");
        sd_advise(err, "Name a regular file.");
        return SD_ERR_IO;
    }
    int code = sd_os_lstat(path).error;
    if (code)
        return code == ENOENT && path[0] ? SD_OK : sd_fail_system(err, path, "write", code);
    return replace ? SD_OK : fail_exists(path, err);
}

sd_status sd_output_check(const char *path, bool replace, sd_error *err)
{
    sd_status status = check_target(path, replace, err);
    if (status != SD_OK)
        return status;
    char *folder = sd_folder_of(path);
    if (!folder)
        return sd_fail_memory(err);
    int code = sd_os_may_write_in(folder);
    free(folder);
    return code ? sd_fail_system(err, path, "write in its folder", code) : SD_OK;
}

char *sd_temporary_name(const char *folder)
{
    uint64_t random;
    char *name;
    if (sd_os_random(&random) != 0 ||
        asprintf(&name, "%s/.statedict-%016" PRIx64 ".tmp", folder, random) < 0)
        return NULL;
    return name;
}

static sd_status create_file(sd_output *output, bool is_private, sd_error *err)
{
    output->fd = sd_os_create_unnamed(output->folder, is_private);
    if (output->fd >= 0)
        return SD_OK;
    char *name = sd_temporary_name(output->folder);
    if (!name)
        return sd_fail_memory(err);
    int code = sd_os_open(&output->fd, name, is_private ? SD_OPEN_NEW_PRIVATE : SD_OPEN_NEW);
    if (code) {
        free(name);
        return sd_fail_system(err, output->path, "create", code);
    }
    output->temporary = name;
    return SD_OK;
}

sd_status sd_output_open(sd_output *output, const char *path, bool replace, sd_error *err)
{
    *output = (sd_output){.path = path, .fd = -1};
    sd_status status = check_target(path, replace, err);
    if (status != SD_OK)
        return status;
    output->folder = sd_folder_of(path);
    if (!output->folder)
        return sd_fail_memory(err);
    output->replaces = replace && !sd_os_lstat(path).error;
    bool inherits = output->replaces && !sd_os_stat(path).error;
    status = create_file(output, inherits, err);
    if (status == SD_OK && inherits)
        sd_os_copy_permissions(output->fd, path);
    return status;
}

/* Takes a free name without racing another writer, by the best means that the file system has. */
static int rename_to_free_name(const char *from, const char *to)
{
    int code = sd_os_rename_if_free(from, to);
    if (code != 0 && code != EEXIST && (code = sd_os_link(from, to)) == 0)
        sd_os_remove(from);
    if (code == 0 || code == EEXIST)
        return code;
    return sd_os_stat(to).error ? sd_os_rename(from, to) : EEXIST;
}

static int close_under_temporary_name(sd_output *output)
{
    if (!output->temporary) {
        output->temporary = sd_temporary_name(output->folder);
        int code = output->temporary ? sd_os_name_unnamed(output->fd, output->temporary) : ENOMEM;
        if (code != 0)
            return code;
    }
    /* Network file systems report a failed write only on closing. */
    return sd_os_close(&output->fd);
}

/* A rename would destroy a file that arrived just after the check. An exchange keeps it under the
 * hidden name, where it can be checked again and put back. After a failure, *from is NULL if that
 * name must not be removed. */
static int replace_expected(char **from, const char *to, sd_file_info expected)
{
    if (!expected.kind)
        return sd_os_rename(*from, to);
    sd_file_info own = sd_os_stat(*from);
    if (!sd_file_unchanged(expected, sd_os_stat(to)))
        return SD_NOT_AS_EXPECTED;
    if (sd_os_exchange(*from, to) != 0)
        return sd_file_unchanged(expected, sd_os_stat(to)) ? sd_os_rename(*from, to)
                                                           : SD_NOT_AS_EXPECTED;
    if (sd_same_version(expected, sd_os_stat(*from))) {
        sd_os_remove(*from);
        return 0;
    }
    /* If ours has been replaced in turn, the newest file is in place already. */
    if (sd_same_version(own, sd_os_stat(to)) && sd_os_rename(*from, to) != 0) {
        free(*from);
        *from = NULL;
    }
    return SD_NOT_AS_EXPECTED;
}

bool sd_remove_expected(const char *path, sd_file_info expected)
{
    char *folder = sd_folder_of(path);
    char *hidden = folder ? sd_temporary_name(folder) : NULL;
    bool moved =
        hidden && sd_file_unchanged(expected, sd_os_stat(path)) && sd_os_rename(path, hidden) == 0;
    bool removed =
        moved && sd_same_version(expected, sd_os_stat(hidden)) && sd_os_remove(hidden) == 0;
    if (moved && !removed)
        rename_to_free_name(hidden, path);
    free(hidden);
    free(folder);
    return removed;
}

static int give_name(sd_output *output)
{
    bool replaces = output->replaces || output->expected.kind;
    if (!output->temporary && !replaces) {
        output->written = sd_os_fstat(output->fd);
        return sd_os_name_unnamed(output->fd, output->path);
    }
    int code = close_under_temporary_name(output);
    if (code != 0)
        return code;
    output->written = sd_os_stat(output->temporary);
    return replaces ? replace_expected(&output->temporary, output->path, output->expected)
                    : rename_to_free_name(output->temporary, output->path);
}

/* The rename has happened, so a failure here can no longer be undone or usefully reported. */
void sd_output_flush_folder(const sd_output *output)
{
    int fd;
    if (sd_os_open(&fd, output->folder, SD_OPEN_READ) == 0)
        sd_os_flush(fd, false);
    sd_os_close(&fd);
}

sd_status sd_output_flush(const sd_output *output, sd_error *err)
{
    int code = output->fd >= 0 ? sd_os_flush(output->fd, false) : 0;
    return code ? sd_fail_system(err, output->path, "write", code) : SD_OK;
}

sd_status sd_output_park(sd_output *output, sd_error *err)
{
    sd_status status = sd_output_flush(output, err);
    int code = status == SD_OK ? close_under_temporary_name(output) : 0;
    return code ? sd_fail_system(err, output->path, "write", code) : status;
}

int sd_output_link(const sd_output *output, const char *file)
{
    char *name = sd_temporary_name(output->folder);
    int code = name ? sd_os_link(file, name) : ENOMEM;
    if (code == 0) {
        code = replace_expected(&name, output->path, output->expected);
        if (code != 0 && name)
            sd_os_remove(name);
    }
    free(name);
    return code;
}

sd_status sd_output_commit(sd_output *output, sd_error *err)
{
    if (output->replaces && sd_output_flush(output, err) != SD_OK)
        return SD_ERR_IO;
    int code = give_name(output);
    if (code == SD_NOT_AS_EXPECTED)
        return sd_fail_outdated(output->path, err);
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
    sd_os_close(&output->fd);
    if (output->temporary)
        sd_os_remove(output->temporary);
    free(output->temporary);
    free(output->folder);
    *output = (sd_output){.fd = -1};
}
