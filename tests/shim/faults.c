/* Preloaded into a tool, this interrupts the Nth call that changes a file.
 *
 *     FAULT_STEP   N, counted from 1
 *     FAULT_KIND   kill   the process dies before the call
 *                  tear   it dies after a write has reached only its first sector boundary
 *                  stop   it stops before the call, until SIGCONT
 *                  term   it is sent SIGTERM, or the number FAULT_SIGNAL, before the call
 *                  fail   the call fails with ENOSPC
 *                  full   so does every later one
 *     FAULT_LOG    a file that receives a line for each such call
 *     FAULT_READS  if set, the calls that count are those that read a file instead
 *     FAULT_FLUSHES    if set, flushes are carried out; otherwise they are only counted, for speed
 *     FAULT_NO_LOCKS   if set, flock() fails as on a file system without locks
 *     FAULT_SMB        if set, a lock refuses reads and writes through any other descriptor
 *     FAULT_NO_UNNAMED if set, the library finds that it cannot make files without a name
 *     FAULT_ARRIVAL    a file that is renamed onto the target just before two names are exchanged
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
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

static atomic_bool is_locked[256];

static bool is_locked_out(int fd)
{
    struct stat own;
    struct stat other;
    for (int holder = 0;
         getenv("FAULT_SMB") && holder < (int)(sizeof is_locked / sizeof *is_locked); holder++) {
        if (is_locked[holder] && holder != fd && fstat(fd, &own) == 0 &&
            fstat(holder, &other) == 0 && own.st_dev == other.st_dev &&
            own.st_ino == other.st_ino) {
            errno = EACCES;
            return true;
        }
    }
    return false;
}

/* Whether the call should go ahead. data is NULL unless it is a plain write. */
static bool step(const char *call, int fd, const void *data, size_t size, off64_t offset)
{
    if (is_locked_out(fd))
        return false;
    if (strcmp(call, "copy") != 0 && (strcmp(call, "read") == 0) != !!getenv("FAULT_READS"))
        return true;
    static atomic_long calls;
    const char *chosen = getenv("FAULT_STEP");
    long target = chosen ? strtol(chosen, NULL, 10) : 0;
    long number = ++calls;
    record(call, offset, size);
    if (target == 0 || number < target || (number > target && !kind_is("full")))
        return true;
    const char *sent = getenv("FAULT_SIGNAL");
    if (kind_is("stop") || kind_is("term"))
        return raise(kind_is("stop") ? SIGSTOP : sent ? (int)strtol(sent, NULL, 10) : SIGTERM) == 0;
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
    if (is_locked_out(from) || !step("copy", to, NULL, size, *to_offset))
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
    errno = ENOLCK;
    int result = getenv("FAULT_NO_LOCKS") ? -1 : (int)syscall(SYS_flock, fd, operation);
    if (result == 0 && (size_t)fd < sizeof is_locked / sizeof *is_locked)
        is_locked[fd] = operation != LOCK_UN;
    return result;
}

int access(const char *path, int mode)
{
    if (getenv("FAULT_NO_UNNAMED") && strcmp(path, "/proc/self/fd") == 0)
        path = "";
    return faccessat(AT_FDCWD, path, mode, 0);
}

long syscall(long number, ...)
{
    void *words[6];
    va_list args;
    va_start(args, number);
    for (size_t i = 0; i < 6; i++)
        words[i] = va_arg(args, void *);
    va_end(args);
    const char *arrival = getenv("FAULT_ARRIVAL");
    if (arrival && number == SYS_renameat2 && ((size_t)words[4] & RENAME_EXCHANGE))
        rename(arrival, words[3]);
    long (*real)(long, ...);
    *(void **)&real = dlsym(RTLD_NEXT, "syscall");
    return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
