/* Opens what a user names as an input: a file, a pipe, or "-". */
#include "base/text.h"
#include "io/spool.h"

static bool is_standard_input(const char *path)
{
    return strcmp(path, "-") == 0 || strcmp(path, "/dev/stdin") == 0;
}

sd_status sd_source_open(sd_source **out, const char *path, bool map, sd_error *err)
{
    *out = NULL;
    int fd;
    /* A pipe is worth waiting for until it has a writer, but a device is not. */
    int code = sd_os_open(&fd, is_standard_input(path) ? NULL : path,
                          sd_os_stat(path).kind == SD_FILE_PIPE ? SD_OPEN_PIPE : SD_OPEN_READ);
    if (code)
        return sd_fail_open(path, code, err);
    sd_file_kind kind = sd_os_fstat(fd).kind;
    bool stream = kind == SD_FILE_PIPE || (kind == SD_FILE_REGULAR && sd_os_is_partly_read(fd));
    sd_status status;
    if (stream) {
        sd_spool spool = sd_spool_start(path, err);
        sd_spool_drain(&spool, fd);
        sd_os_close(&fd);
        status = sd_spool_finish(out, &spool, map);
    } else {
        status = sd_source_adopt(out, path, fd, map, err);
    }
    /* A file may lie behind a descriptor's path, but nothing can be written in its place. */
    if (status == SD_OK)
        (*out)->piped = stream || is_standard_input(path) || sd_os_names_descriptor(path);
    return status;
}
