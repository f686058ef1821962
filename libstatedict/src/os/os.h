/* Every call that the library makes to the operating system, apart from POSIX threads.
 *
 * common.c serves every system. The functions of the last section stand twice: linux.c has the fast
 * ones, and posix.c the plain ones. An int result is 0 or an errno value unless it says otherwise.
 */
#ifndef SD_OS_OS_H
#define SD_OS_OS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum sd_file_kind {
    SD_FILE_UNKNOWN, /* see the error */
    SD_FILE_REGULAR,
    SD_FILE_FOLDER,
    SD_FILE_LINK,
    SD_FILE_PIPE, /* or a socket */
    SD_FILE_DEVICE,
} sd_file_kind;

/* What a write to a file changes. */
typedef struct sd_stamp {
    uint64_t size;
    int64_t seconds;
    int64_t nanoseconds;
} sd_stamp;

typedef struct sd_file_info {
    int error;
    sd_file_kind kind;
    sd_stamp stamp;
    uint64_t device;
    uint64_t inode;
    uint64_t links;
    uint32_t mode;
    uint32_t owner;
    uint32_t group;
    uint64_t status_time; /* of the last change of any kind; no program can set it back */
} sd_file_info;

sd_file_info sd_os_stat(const char *path);
sd_file_info sd_os_lstat(const char *path);
sd_file_info sd_os_fstat(int fd);

static inline bool sd_same_file(sd_file_info a, sd_file_info b)
{
    return !a.error && !b.error && a.device == b.device && a.inode == b.inode;
}

static inline bool sd_stamp_equal(sd_stamp a, sd_stamp b)
{
    return a.size == b.size && a.seconds == b.seconds && a.nanoseconds == b.nanoseconds;
}

static inline bool sd_same_version(sd_file_info a, sd_file_info b)
{
    return sd_same_file(a, b) && sd_stamp_equal(a.stamp, b.stamp);
}

/* Also notices a writer that restored the file's time, as `cp -p` does. New links or permissions
 * move the status time too, and are no change. */
static inline bool sd_file_unchanged(sd_file_info before, sd_file_info now)
{
    return sd_same_version(before, now) &&
           (before.status_time == now.status_time || before.links != now.links ||
            before.mode != now.mode || before.owner != now.owner || before.group != now.group);
}

typedef enum sd_open_mode {
    SD_OPEN_READ,        /* EWOULDBLOCK if another program keeps a lease for more than a moment */
    SD_OPEN_PIPE,        /* waits for a writer */
    SD_OPEN_EDIT,        /* refuses a symbolic link */
    SD_OPEN_NEW,         /* both refuse a name that is taken */
    SD_OPEN_NEW_PRIVATE, /* for the owner alone */
} sd_open_mode;

/* *fd is -1 after a failure. A NULL path gives a copy of the standard input. */
int sd_os_open(int *fd, const char *path, sd_open_mode mode);
/* Returns fd, or moves it if it took the place of a closed standard stream, since the program's
 * messages would then go into the file. -1 after a failure, as errno says. */
int sd_os_above_standard_streams(int fd);
/* Makes the open descriptor `to` a copy of `from`, at once for all threads. */
int sd_os_redirect(int from, int to);
/* Sets *fd to -1, which it may be already. */
int sd_os_close(int *fd);
/* A new descriptor has the lowest free number, so it tells how many are in use. */
bool sd_os_descriptors_used(int fd, unsigned percent);
bool sd_os_is_terminal(int fd);
/* Whether something was read from the file before we got its descriptor. */
bool sd_os_is_partly_read(int fd);
/* Does not wait: EWOULDBLOCK if another program holds the lock. */
int sd_os_lock(int fd);
void sd_os_unlock(int fd);
void sd_os_sleep(int milliseconds);
double sd_os_seconds(void); /* by a clock that is never set back */

/* Waits for the next bytes of a stream. *size is the room, and then the count; 0 at its end. */
int sd_os_read(int fd, void *buffer, size_t *size);
/* All or an error, which is -1 if the file ends first. */
int sd_os_read_at(int fd, uint64_t offset, void *buffer, size_t size);
int sd_os_write_at(int fd, uint64_t offset, const void *data, size_t size);
/* In one call. A limit on the file's size then gives EFBIG, where a second call would raise SIGXFSZ
 * with half of the data written. */
int sd_os_write_once(int fd, uint64_t offset, const void *data, size_t size);
int sd_os_truncate(int fd, uint64_t size);
/* Read-only. NULL if the system refuses. */
const void *sd_os_map(int fd, size_t size);
/* A range of a file that can be written to without changing the file. Returns the address of its
 * first byte, or NULL if the system refuses. */
typedef struct sd_private_mapping {
    void *start;
    size_t size;
} sd_private_mapping;
void *sd_os_map_private(sd_private_mapping *mapping, int fd, uint64_t offset, size_t size);
void sd_os_unmap(const void *mapping, size_t size);

int sd_os_link(const char *file, const char *name);
int sd_os_rename(const char *from, const char *to);
int sd_os_remove(const char *file_or_empty_folder);
int sd_os_make_folder(const char *path);
int sd_os_may_write_in(const char *folder);
/* Gives fd the owner, mode and access list of path, as far as the user and the file system can. */
void sd_os_copy_permissions(int fd, const char *path);
/* The caller frees it. NULL after a failure. */
char *sd_os_real_path(const char *path);
/* Puts the current folder before a relative path, and follows no link. NULL if memory ran out. */
char *sd_os_absolute_path(const char *path);
/* Whether the path, or a link on its way, stands for a descriptor, as /dev/stdout does. */
bool sd_os_names_descriptor(const char *path);

/* The names in a folder, sorted. Free the list afterwards, whatever the result. */
typedef struct sd_folder_list {
    struct dirent **entries;
    size_t count;
} sd_folder_list;
int sd_os_list(sd_folder_list *list, const char *folder);
const char *sd_os_list_at(const sd_folder_list *list, size_t index);
void sd_os_list_free(sd_folder_list *list);

int sd_os_random(uint64_t *number);
void sd_os_host_name(char *name, size_t capacity);
/* The path of the shared library or program that holds this code; NULL if it is unknown. */
const char *sd_os_own_path(void);
/* Loads a library for good and finds a symbol, which may be NULL. Returns NULL, or why it failed.
 */
const char *sd_os_load_symbol(const void **symbol, const char *library, const char *name);

/* Fast on Linux, and plain elsewhere */

/* A file without a name vanishes even after SIGKILL. -1 where the system has none. */
int sd_os_create_unnamed(const char *folder, bool is_private);
int sd_os_name_unnamed(int fd, const char *name);
/* EEXIST if the name is taken. After any other error, the caller tries another way. */
int sd_os_rename_if_free(const char *from, const char *to);
/* Swaps two names in one step. After an error, nothing has changed. */
int sd_os_exchange(const char *a, const char *b);
/* While a lease lasts, other programs wait to open or truncate the file. The system grants one only
 * to the file's owner, and gives EAGAIN if the file is open elsewhere. */
int sd_os_take_lease(int fd);
void sd_os_end_lease(int fd);
void sd_os_copy_access_list(int fd, const char *path);
/* With data_only, the file's times may be lost in a crash. */
int sd_os_flush(int fd, bool data_only);
/* Copies or shares blocks within the kernel, and returns how many bytes; 0 if it will not. */
size_t sd_os_copy_range(int from, uint64_t from_offset, int to, uint64_t to_offset, size_t size);
/* Hints: the range will be read soon; with size 0, the whole file will be read in long runs. */
void sd_os_expect_reads(int fd, uint64_t offset, size_t size);
/* The mapping stays valid, and fills again as it is read. */
void sd_os_drop_pages(int fd, const void *mapping, size_t size);
void sd_os_prefer_huge_pages(void *memory, size_t size);
/* At least 1. */
size_t sd_os_cpus(void);
/* 16 random bytes that stay the same while the process lives. */
const void *sd_os_secret(void);
/* As getenv(), but NULL in a program with raised privileges. */
const char *sd_os_setting(const char *name);

#endif
