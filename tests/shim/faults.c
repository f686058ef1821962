/* Preloaded into a tool, this interrupts the Nth call that changes a file.
 *
 *     FAULT_STEP   N, counted from 1
 *     FAULT_KIND   kill   the process dies before the call
 *                  tear   it dies after a write has reached only its first sector boundary
 *                  stop   it stops before the call, until SIGCONT
 *                  term   it is sent SIGTERM before the call
 *                  fail   the call fails with ENOSPC
 *                  full   so does every later one
 *     FAULT_LOG    a file that receives a line for each such call
 *     FAULT_READS  if set, the calls that count are those that read a file instead
 *     FAULT_FLUSHES    if set, flushes are carried out; otherwise they are only counted, for speed
 *     FAULT_NO_LOCKS   if set, flock() fails as on a file system without locks */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The parameters' names in the C library's headers are reserved ones. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

enum { SECTOR_SIZE = 512 };

static bool kind_is(const char *kind)
{
    const char *chosen = getenv("FAULT_KIND");
    return chosen && strcmp(chosen, kind) == 0;
}

static void record(const char *call, off64_t offset, size_t size)
{
    const char *path = getenv("FAULT_LOG");
    int fd = path ? open(path, O_WRONLY | O_APPEND | O_CREAT, 0600) : -1;
    if (fd >= 0) {
        dprintf(fd, "%s %lld %zu\n", call, (long long)offset, size);
        close(fd);
    }
}

/* Whether the call should go ahead. data is NULL unless it is a plain write. */
static bool step(const char *call, int fd, const void *data, size_t size, off64_t offset)
{
    if (strcmp(call, "copy") != 0 && (strcmp(call, "read") == 0) != !!getenv("FAULT_READS"))
        return true;
    static atomic_long calls;
    const char *chosen = getenv("FAULT_STEP");
    long target = chosen ? strtol(chosen, NULL, 10) : 0;
    long number = ++calls;
    record(call, offset, size);
    if (target == 0 || number < target || (number > target && !kind_is("full")))
        return true;
    if (kind_is("stop") || kind_is("term"))
        return raise(kind_is("stop") ? SIGSTOP : SIGTERM) == 0;
    size_t head = SECTOR_SIZE - (size_t)offset % SECTOR_SIZE;
    if (kind_is("tear") && data)
        syscall(SYS_pwrite64, fd, data, size < head ? size : head, offset);
    if (kind_is("kill") || kind_is("tear"))
        raise(SIGKILL);
    errno = ENOSPC;
    return false;
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset)
{
    return step("write", fd, data, size, offset) ? syscall(SYS_pwrite64, fd, data, size, offset)
                                                 : -1;
}

ssize_t pread64(int fd, void *buffer, size_t size, off64_t offset)
{
    return step("read", fd, NULL, size, offset) ? syscall(SYS_pread64, fd, buffer, size, offset)
                                                : -1;
}

ssize_t copy_file_range(int from, off64_t *from_offset, int to, off64_t *to_offset, size_t size,
                        unsigned flags)
{
    if (!step("copy", to, NULL, size, *to_offset))
        return -1;
    return syscall(SYS_copy_file_range, from, from_offset, to, to_offset, size, flags);
}

int ftruncate64(int fd, off64_t size)
{
    return step("truncate", fd, NULL, 0, size) ? (int)syscall(SYS_ftruncate, fd, size) : -1;
}

static int flush(long call, int fd)
{
    if (!step("flush", fd, NULL, 0, 0))
        return -1;
    return getenv("FAULT_FLUSHES") ? (int)syscall(call, fd) : 0;
}

int fdatasync(int fd)
{
    return flush(SYS_fdatasync, fd);
}

int fsync(int fd)
{
    return flush(SYS_fsync, fd);
}

int flock(int fd, int operation)
{
    if (!getenv("FAULT_NO_LOCKS"))
        return (int)syscall(SYS_flock, fd, operation);
    errno = ENOLCK;
    return -1;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
