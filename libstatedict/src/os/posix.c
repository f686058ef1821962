/* The plain path, for systems without the calls that linux.c uses. */
#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int sd_os_create_unnamed(const char *folder, bool is_private)
{
    (void)folder, (void)is_private;
    return -1;
}

int sd_os_name_unnamed(int fd, const char *name)
{
    (void)fd, (void)name;
    return ENOTSUP;
}

int sd_os_rename_if_free(const char *from, const char *to)
{
    (void)from, (void)to;
    return ENOTSUP;
}

int sd_os_exchange(const char *a, const char *b)
{
    (void)a, (void)b;
    return ENOTSUP;
}

int sd_os_take_lease(int fd)
{
    (void)fd;
    return ENOTSUP;
}

void sd_os_end_lease(int fd)
{
    (void)fd;
}

/* POSIX has no access lists. */
void sd_os_copy_access_list(int fd, const char *path)
{
    (void)fd, (void)path;
}

int sd_os_flush(int fd, bool data_only)
{
    (void)data_only;
#ifdef F_FULLFSYNC
    /* On macOS, fsync() leaves the data in the drive's cache. */
    if (fcntl(fd, F_FULLFSYNC) == 0)
        return 0;
#endif
    return fsync(fd) == 0 ? 0 : errno;
}

size_t sd_os_copy_range(int from, uint64_t from_offset, int to, uint64_t to_offset, size_t size)
{
    (void)from, (void)from_offset, (void)to, (void)to_offset, (void)size;
    return 0;
}

void sd_os_expect_reads(int fd, uint64_t offset, size_t size)
{
    (void)fd, (void)offset, (void)size;
}

/* posix_madvise() may do nothing, but a new mapping in the same place starts out empty. */
void sd_os_drop_pages(int fd, const void *mapping, size_t size)
{
    (void)mmap((void *)mapping, size, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0);
}

void sd_os_prefer_huge_pages(void *memory, size_t size)
{
    (void)memory, (void)size;
}

size_t sd_os_cpus(void)
{
    /* Once, since the C library may read a file for it and a program may ask for each tensor. */
    static atomic_long count;
    if (count == 0)
        count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 1 ? (size_t)count : 1;
}

static uint64_t secret[2];

/* If the system has no random bytes, hash tables still work, only predictably. */
static void draw_secret(void)
{
    sd_os_random(&secret[0]);
    sd_os_random(&secret[1]);
}

const void *sd_os_secret(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_secret);
    return secret;
}

const char *sd_os_setting(const char *name)
{
    return getuid() == geteuid() && getgid() == getegid() ? getenv(name) : NULL;
}
