/* Opens what a user names as an input: a file, a pipe, or "-". */
#include "base/text.h"
#include "io/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_standard_input(const char *path)
{
    return strcmp(path, "-") == 0 || strcmp(path, "/dev/stdin") == 0;
}

/* A file may lie behind such a path, but nothing can be written in the path's place. */
static bool names_descriptor(const char *path)
{
    return is_standard_input(path) || sd_text_starts(sd_text_of(path), sd_text_of("/dev/fd/")) ||
           sd_text_starts(sd_text_of(path), sd_text_of("/proc/self/fd/"));
}

static int open_descriptor(const char *path)
{
    if (is_standard_input(path))
        return fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    /* A pipe is worth waiting for until it has a writer, but a device is not. */
    struct stat info;
    bool is_pipe = stat(path, &info) == 0 && S_ISFIFO(info.st_mode);
    return open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | (is_pipe ? 0 : O_NONBLOCK));
}

static bool is_stream(int fd)
{
    struct stat info;
    if (fstat(fd, &info) != 0)
        return false;
    bool partly_read = S_ISREG(info.st_mode) && lseek(fd, 0, SEEK_CUR) > 0;
    return S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode) || partly_read;
}

sd_status sd_source_open(sd_source **out, const char *path, bool map, sd_error *err)
{
    *out = NULL;
    int fd = open_descriptor(path);
    if (fd < 0)
        return sd_fail_system(err, path, "open", errno);
    bool stream = is_stream(fd);
    sd_status status;
    if (stream) {
        sd_spool spool = sd_spool_start(path, err);
        sd_spool_drain(&spool, fd);
        close(fd);
        status = sd_spool_finish(out, &spool, map);
    } else {
        status = sd_source_adopt(out, path, fd, map, err);
    }
    if (status == SD_OK)
        (*out)->piped = stream || names_descriptor(path);
    return status;
}
