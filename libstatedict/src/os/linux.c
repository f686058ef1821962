/* Linux's fast paths. posix.c has the same functions for other systems. */
#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

/* Not every file system offers one (NFS does not), and naming it later needs /proc. */
int sd_os_create_unnamed(const char *folder, bool is_private)
{
    if (access("/proc/self/fd", X_OK) != 0)
        return -1;
    return sd_os_above_standard_streams(
        open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, is_private ? 0600 : 0666));
}

int sd_os_name_unnamed(int fd, const char *name)
{
    char self[64];
    snprintf(self, sizeof self, "/proc/self/fd/%d", fd);
    return linkat(AT_FDCWD, self, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0 ? 0 : errno;
}

/* Most releases of musl have no renameat2(). */
int sd_os_rename_if_free(const char *from, const char *to)
{
    enum { NO_REPLACE = 1 };
    return syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, NO_REPLACE) == 0 ? 0 : errno;
}

int sd_os_exchange(const char *a, const char *b)
{
    enum { EXCHANGE = 2 };
    return syscall(SYS_renameat2, AT_FDCWD, a, AT_FDCWD, b, EXCHANGE) == 0 ? 0 : errno;
}

/* The kernel tells of a waiting program by SIGIO, which would end ours. So we choose a signal that
 * is ignored by default, and then ask for none. */
int sd_os_take_lease(int fd)
{
    if (fcntl(fd, F_SETSIG, SIGURG) != 0 || fcntl(fd, F_SETLEASE, F_WRLCK) != 0)
        return errno;
    fcntl(fd, F_SETOWN, 0);
    return 0;
}

void sd_os_end_lease(int fd)
{
    fcntl(fd, F_SETLEASE, F_UNLCK);
}

void sd_os_copy_access_list(int fd, const char *path)
{
    static const char name[] = "system.posix_acl_access";
    char list[4096];
    ssize_t size = getxattr(path, name, list, sizeof list);
    if (size > 0)
        fsetxattr(fd, name, list, (size_t)size, 0);
}

int sd_os_flush(int fd, bool data_only)
{
    return (data_only ? fdatasync(fd) : fsync(fd)) == 0 ? 0 : errno;
}

size_t sd_os_copy_range(int from, uint64_t from_offset, int to, uint64_t to_offset, size_t size)
{
    ssize_t count;
    do
        count = copy_file_range(from, &(off_t){(off_t)from_offset}, to, &(off_t){(off_t)to_offset},
                                size, 0);
    while (count < 0 && errno == EINTR);
    return count > 0 ? (size_t)count : 0;
}

/* The second hint doubles the kernel's read-ahead. */
void sd_os_expect_reads(int fd, uint64_t offset, size_t size)
{
    posix_fadvise(fd, (off_t)offset, (off_t)size,
                  size ? POSIX_FADV_WILLNEED : POSIX_FADV_SEQUENTIAL);
}

void sd_os_drop_pages(int fd, const void *mapping, size_t size)
{
    (void)fd;
    madvise((void *)mapping, size, MADV_DONTNEED);
}

void sd_os_prefer_huge_pages(void *memory, size_t size)
{
    enum { HUGE_PAGE = 2 << 20 };
    size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
    if (size >= skipped + HUGE_PAGE)
        madvise((char *)memory + skipped, (size - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

/* The numbers at the start of a cgroup's file. Those that it lacks stay as they are. */
static void read_numbers(const char *folder, const char *name, long numbers[], size_t count)
{
    char text[PATH_MAX + 32];
    snprintf(text, sizeof text, "%s/%s", folder, name);
    FILE *file = fopen(text, "re");
    char *rest = file ? fgets(text, sizeof text, file) : NULL;
    for (size_t i = 0; rest && i < count; i++)
        numbers[i] = strtol(rest, &rest, 10);
    if (file)
        fclose(file);
}

/* The least quota of a cgroup and those above it, in CPUs and rounded up; SIZE_MAX if they have
 * none. A container often sees only its own cgroup, as the mount's top. */
static size_t quota_along(const char *mount, const char *path, bool is_version_2)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s/", mount, path);
    size_t least = SIZE_MAX;
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        long share[2] = {0}; /* microseconds of CPU time, in a period of so many */
        if (is_version_2) {
            read_numbers(folder, "cpu.max", share, 2);
        } else {
            read_numbers(folder, "cpu.cfs_quota_us", &share[0], 1);
            read_numbers(folder, "cpu.cfs_period_us", &share[1], 1);
        }
        size_t cpus =
            share[0] > 0 && share[1] > 0 ? (size_t)((share[0] - 1) / share[1]) + 1 : least;
        least = cpus < least ? cpus : least;
    }
    return least;
}

/* Each line is "number:controllers:path". That of version 2 has no controllers. */
static size_t cpu_quota(void)
{
    size_t least = SIZE_MAX;
    char line[PATH_MAX];
    FILE *file = fopen("/proc/self/cgroup", "re");
    while (file && fgets(line, sizeof line, file)) {
        char *path = line;
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (!path)
            continue;
        path[strcspn(path, "\n")] = '\0';
        size_t own = *controllers ? SIZE_MAX : quota_along("/sys/fs/cgroup", path, true);
        for (const char *name; (name = strsep(&controllers, ","));)
            own = strcmp(name, "cpu") == 0 ? quota_along("/sys/fs/cgroup/cpu", path, false) : own;
        least = own < least ? own : least;
    }
    if (file)
        fclose(file);
    return least;
}

size_t sd_os_cpus(void)
{
    cpu_set_t set;
    long count = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set)
                                                             : sysconf(_SC_NPROCESSORS_ONLN);
    if (count <= 1)
        return 1;
    /* Once, since it takes several files and a program may ask for each tensor. */
    static atomic_size_t quota;
    if (quota == 0)
        quota = cpu_quota();
    return quota < (size_t)count ? quota : (size_t)count;
}

const void *sd_os_secret(void)
{
    return (const void *)getauxval(AT_RANDOM); /* NOLINT(performance-no-int-to-ptr) */
}

const char *sd_os_setting(const char *name)
{
    return secure_getenv(name);
}
