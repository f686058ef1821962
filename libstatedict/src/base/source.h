/* An input: an open file or a piece of memory, shared by reference count.
 *
 * The library itself always uses pread(). That keeps resident memory small, and a file that
 * shrinks gives an error instead of SIGBUS. The mapping serves sd_tensor_data() alone. */
#ifndef SD_BASE_SOURCE_H
#define SD_BASE_SOURCE_H

#include "base/error.h"

#include <statedict/tensor.h>

#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

/* What a write to a file changes. */
typedef struct sd_stamp {
    off_t size;
    struct timespec modified;
} sd_stamp;

sd_stamp sd_stamp_of(const struct stat *info);
bool sd_stamp_equal(sd_stamp a, sd_stamp b);

typedef struct sd_source {
    atomic_size_t references;
    char *name;
    uint64_t size;
    int fd;                /* -1 for memory */
    const uint8_t *memory; /* the memory, or the file's mapping if it has one */
    sd_stamp stamp;
    /* A save in place changes these, and holds the lock while the file and the stamp disagree. */
    pthread_mutex_t stamp_lock;
    bool replaced; /* the name belongs to a new file of ours */
    sd_stamp replacement_stamp;
    sd_release_fn *release;
    void *context;
} sd_source;

sd_status sd_source_open(sd_source **out, const char *path, bool map, sd_error *err);

/* The caller may then set release and context. */
sd_status sd_source_wrap(sd_source **out, const char *name, const void *data, size_t size,
                         sd_error *err);

sd_source *sd_source_retain(sd_source *source);
void sd_source_release(sd_source *source);

static inline bool sd_source_has(const sd_source *source, uint64_t offset, uint64_t size)
{
    return offset <= source->size && size <= source->size - offset;
}

sd_status sd_source_read(const sd_source *source, uint64_t offset, void *buffer, size_t size,
                         sd_error *err);

/* Fails if the file was written to since it was opened, as what was read may then be a mixture. */
sd_status sd_source_check_unchanged(const sd_source *source, sd_error *err);

sd_status sd_fail_changed(const sd_source *source, sd_error *err);

/* Whole reads and writes at an offset. They return 0, an errno value, or -1 for an early end. */
int sd_read_at(int fd, uint64_t offset, void *buffer, size_t size);
int sd_write_at(int fd, uint64_t offset, const void *data, size_t size);

/* Creates a file without a name in $TMPDIR, or else /var/tmp, which unlike /tmp is on disk. */
sd_status sd_scratch_file(int *fd, sd_error *err);

#endif
