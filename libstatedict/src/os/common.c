/* POSIX, and three calls that Linux, macOS and the BSDs share: flock(), getentropy(), dladdr(). */
#include "os/os.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

enum { FIRST_OWN_DESCRIPTOR = 3, LEASE_WAIT_MILLISECONDS = 250, MOST_LINKS = 40 };

static int error_of(int result)
{
    return result < 0 ? errno : 0;
}

static sd_file_info info_of(int result, const struct stat *info)
{
    if (result != 0)
        return (sd_file_info){.error = errno};
    mode_t mode = info->st_mode;
    return (sd_file_info){
        .kind = S_ISREG(mode)                      ? SD_FILE_REGULAR
                : S_ISDIR(mode)                    ? SD_FILE_FOLDER
                : S_ISLNK(mode)                    ? SD_FILE_LINK
                : S_ISFIFO(mode) || S_ISSOCK(mode) ? SD_FILE_PIPE
                                                   : SD_FILE_DEVICE,
        .stamp = {(uint64_t)info->st_size, info->st_mtim.tv_sec, info->st_mtim.tv_nsec},
        .device = (uint64_t)info->st_dev,
        .inode = info->st_ino,
        .links = info->st_nlink,
        .mode = mode,
        .owner = info->st_uid,
        .group = info->st_gid,
        .status_time =
            (uint64_t)info->st_ctim.tv_sec * 1000000000 + (uint64_t)info->st_ctim.tv_nsec};
}

sd_file_info sd_os_stat(const char *path)
{
    struct stat info;
    return info_of(stat(path, &info), &info);
}

sd_file_info sd_os_lstat(const char *path)
{
    struct stat info;
    return info_of(lstat(path, &info), &info);
}

sd_file_info sd_os_fstat(int fd)
{
    struct stat info;
    return info_of(fstat(fd, &info), &info);
}

int sd_os_above_standard_streams(int fd)
{
    if (fd < 0 || fd >= FIRST_OWN_DESCRIPTOR)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_OWN_DESCRIPTOR);
    close(fd);
    if (moved < 0)
        errno = EMFILE;
    return moved;
}

static int open_past_lease(const char *path, int flags, mode_t permissions)
{
    for (int waited = 0;; waited += 5) {
        int fd = open(path, flags | O_CLOEXEC | O_NOCTTY, permissions);
        if (fd >= 0 || errno != EWOULDBLOCK || waited >= LEASE_WAIT_MILLISECONDS)
            return fd;
        sd_os_sleep(5);
    }
}

int sd_os_open(int *fd, const char *path, sd_open_mode mode)
{
    static const int flags[] = {[SD_OPEN_READ] = O_RDONLY | O_NONBLOCK,
                                [SD_OPEN_PIPE] = O_RDONLY,
                                [SD_OPEN_EDIT] = O_RDWR | O_NOFOLLOW,
                                [SD_OPEN_NEW] = O_RDWR | O_CREAT | O_EXCL,
                                [SD_OPEN_NEW_PRIVATE] = O_RDWR | O_CREAT | O_EXCL};
    int opened = path ? open_past_lease(path, flags[mode], mode == SD_OPEN_NEW ? 0666 : 0600)
                      : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, FIRST_OWN_DESCRIPTOR);
    *fd = sd_os_above_standard_streams(opened);
    int code = error_of(*fd);
    if (code && opened >= 0 && path && (flags[mode] & O_CREAT))
        unlink(path);
    return code;
}

int sd_os_redirect(int from, int to)
{
    return error_of(dup2(from, to) < 0 ? -1 : fcntl(to, F_SETFD, FD_CLOEXEC));
}

int sd_os_close(int *fd)
{
    int code = *fd >= 0 ? error_of(close(*fd)) : 0;
    *fd = -1;
    return code;
}

bool sd_os_descriptors_used(int fd, unsigned percent)
{
    struct rlimit limit;
    return fd >= 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           (rlim_t)fd * 100 / percent >= limit.rlim_cur;
}

bool sd_os_is_terminal(int fd)
{
    return isatty(fd);
}

bool sd_os_is_partly_read(int fd)
{
    return lseek(fd, 0, SEEK_CUR) > 0;
}

int sd_os_lock(int fd)
{
    return error_of(flock(fd, LOCK_EX | LOCK_NB));
}

void sd_os_unlock(int fd)
{
    flock(fd, LOCK_UN);
}

void sd_os_sleep(int milliseconds)
{
    poll(NULL, 0, milliseconds);
}

int sd_os_read(int fd, void *buffer, size_t *size)
{
    ssize_t count;
    while ((count = read(fd, buffer, *size)) < 0) {
        if (errno == EAGAIN) /* the program that started us may have set O_NONBLOCK */
            poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1);
        else if (errno != EINTR)
            return errno;
    }
    *size = (size_t)count;
    return 0;
}

/* macOS refuses a call for 2 GiB or more. */
static size_t one_call(size_t size)
{
    return size < 1 << 30 ? size : 1 << 30;
}

int sd_os_read_at(int fd, uint64_t offset, void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pread(fd, (char *)buffer + done, one_call(size - done), (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return count == 0 ? -1 : errno;
    }
    return 0;
}

int sd_os_write_at(int fd, uint64_t offset, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pwrite(fd, (const char *)data + done, one_call(size - done), (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return count == 0 ? ENOSPC : errno;
    }
    return 0;
}

int sd_os_write_once(int fd, uint64_t offset, const void *data, size_t size)
{
    ssize_t count;
    do
        count = pwrite(fd, data, size, (off_t)offset);
    while (count < 0 && errno == EINTR);
    return count < 0 ? errno : (size_t)count < size ? EFBIG : 0;
}

int sd_os_truncate(int fd, uint64_t size)
{
    return error_of(ftruncate(fd, (off_t)size));
}

const void *sd_os_map(int fd, size_t size)
{
    void *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    return mapping == MAP_FAILED ? NULL : mapping;
}

void *sd_os_map_private(sd_private_mapping *mapping, int fd, uint64_t offset, size_t size)
{
    size_t before = offset % (size_t)sysconf(_SC_PAGESIZE);
    /* No memory is set aside, since few pages will be written and the file may be larger. */
    char *start = mmap(NULL, before + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd,
                       (off_t)(offset - before));
    if (start == MAP_FAILED)
        return NULL;
    *mapping = (sd_private_mapping){start, before + size};
    return start + before;
}

void sd_os_unmap(const void *mapping, size_t size)
{
    munmap((void *)mapping, size);
}

int sd_os_link(const char *file, const char *name)
{
    return error_of(link(file, name));
}

int sd_os_rename(const char *from, const char *to)
{
    return error_of(rename(from, to));
}

int sd_os_remove(const char *file_or_empty_folder)
{
    return error_of(remove(file_or_empty_folder));
}

int sd_os_make_folder(const char *path)
{
    return error_of(mkdir(path, 0777));
}

int sd_os_may_write_in(const char *folder)
{
    return error_of(faccessat(AT_FDCWD, folder, W_OK | X_OK, AT_EACCESS));
}

void sd_os_copy_permissions(int fd, const char *path)
{
    struct stat old;
    if (stat(path, &old) != 0)
        return;
    mode_t mode = old.st_mode & 07777;
    if (fchown(fd, old.st_uid, old.st_gid) != 0 && fchown(fd, (uid_t)-1, old.st_gid) != 0)
        mode &= (mode_t) ~(S_ISUID | S_ISGID);
    fchmod(fd, mode);
    sd_os_copy_access_list(fd, path);
}

char *sd_os_real_path(const char *path)
{
    return realpath(path, NULL);
}

char *sd_os_absolute_path(const char *path)
{
    char folder[PATH_MAX];
    char *joined;
    if (path[0] == '/' || !getcwd(folder, sizeof folder) ||
        strlen(folder) + 1 + strlen(path) >= PATH_MAX)
        return strdup(path);
    return asprintf(&joined, "%s/%s", folder, path) < 0 ? NULL : joined;
}

static bool is_folder_of_descriptors(const char *folder)
{
    char real[PATH_MAX];
    return realpath(folder, real) &&
           (strcmp(real, "/dev/fd") == 0 || fnmatch("/proc/*/fd", real, 0) == 0);
}

bool sd_os_names_descriptor(const char *path)
{
    char current[2 * PATH_MAX];
    char target[PATH_MAX];
    snprintf(current, sizeof current, "%s%s", path[0] == '/' ? "" : "./", path);
    for (int links = 0; links < MOST_LINKS; links++) {
        ssize_t size = readlink(current, target, sizeof target - 1);
        char *name = strrchr(current, '/') + 1;
        bool is_number = name[0] && !name[strspn(name, "0123456789")];
        name[0] = '\0';
        if (is_number && is_folder_of_descriptors(current))
            return true;
        if (size <= 0)
            return false;
        target[size] = '\0';
        name = target[0] == '/' ? current : name;
        snprintf(name, sizeof current - (size_t)(name - current), "%s", target);
    }
    return false;
}

int sd_os_list(sd_folder_list *list, const char *folder)
{
    list->entries = NULL;
    int count = scandir(folder, &list->entries, NULL, alphasort);
    list->count = count > 0 ? (size_t)count : 0;
    return error_of(count);
}

const char *sd_os_list_at(const sd_folder_list *list, size_t index)
{
    return list->entries[index]->d_name;
}

void sd_os_list_free(sd_folder_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->entries[i]);
    free(list->entries);
}

int sd_os_random(uint64_t *number)
{
    return error_of(getentropy(number, sizeof *number));
}

void sd_os_host_name(char *name, size_t capacity)
{
    name[0] = name[capacity - 1] = '\0';
    (void)gethostname(name, capacity - 1);
}

const char *sd_os_own_path(void)
{
    static const char within = 0;
    Dl_info self;
    return dladdr(&within, &self) ? self.dli_fname : NULL;
}

const char *sd_os_load_symbol(const void **symbol, const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!handle)
        return dlerror();
    *symbol = dlsym(handle, name);
    dlclose(handle);
    return NULL;
}

double sd_os_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}
