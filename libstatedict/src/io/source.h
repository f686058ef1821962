/* An input: an open file or a piece of memory, shared by reference count.
 *
 * The library itself always uses pread(). That keeps resident memory small, and a file that
 * shrinks gives an error instead of SIGBUS. The mapping serves sd_tensor_data() alone. */
#ifndef SD_IO_SOURCE_H
#define SD_IO_SOURCE_H

#include "base/error.h"
#include "os/os.h"

#include <statedict/tensor.h>

#include <pthread.h>
#include <stdatomic.h>

typedef struct sd_source {
    atomic_size_t references;
    char *name;
    uint64_t size;
    int fd;                  /* -1 for memory, a slice, or a file that is closed between reads */
    const uint8_t *memory;   /* the memory, or the file's mapping if it has one */
    bool piped;              /* it came through a descriptor, so its name is no file's */
    struct sd_source *whole; /* of a slice, which starts at its byte `start` */
    uint64_t start;
    char *closed_path; /* where to find a file that is closed between reads */
    char *path;        /* its name, made absolute; NULL unless a file had that name */
    /* A save changes the next two, and holds the lock while they and the file disagree. */
    pthread_mutex_t stamp_lock;
    sd_file_info opened; /* the file that is read */
    /* What a save may replace under the name. It differs from `opened` for an unpacked copy, and
     * after a save has put a new file there. */
    sd_file_info named;
    atomic_bool is_held;      /* see held_file.h */
    struct sd_strips *strips; /* see strips.h */
    pthread_mutex_t strips_lock;
    sd_release_fn *release;
    void *context;
} sd_source;

/* Also takes a pipe, and "-" for the standard input. Those are read to their end at once. */
sd_status sd_source_open(sd_source **out, const char *path, bool map, sd_error *err);

/* Opens one of a checkpoint's many files. Once half of the process's descriptors are in use, the
 * file is closed between reads, so that no number of files is too many. */
sd_status sd_source_open_one_of_many(sd_source **out, const char *path, bool map, sd_error *err);

/* Takes over the descriptor of a regular file, also after a failure. */
sd_status sd_source_adopt(sd_source **out, const char *name, int fd, bool map, sd_error *err);

/* A part of a source, for a file within a file. */
sd_status sd_source_slice(sd_source **out, sd_source *source, uint64_t offset, uint64_t size,
                          sd_error *err);

/* A source with its own copy of the data. */
sd_status sd_source_copy(sd_source **out, const char *name, const void *data, size_t size,
                         sd_error *err);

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

/* Empties a file's mapping, which then fills again as it is read. Leaves plain memory alone. */
void sd_source_drop_pages(const sd_source *source);

/* Fails if the file was written to since it was opened, as what was read may then be a mixture. */
sd_status sd_source_check_unchanged(const sd_source *source, sd_error *err);

sd_status sd_fail_changed(const sd_source *source, sd_error *err);

/* For an error of sd_os_open(). */
sd_status sd_fail_open(const char *path, int code, sd_error *err);

/* Whether it is a whole file, open or closed between reads. */
static inline bool sd_source_is_file(const sd_source *source)
{
    return source->fd >= 0 || source->closed_path;
}

/* The field `named`, for any thread. Its kind is SD_FILE_REGULAR if there is such a file. */
sd_file_info sd_source_named_file(const sd_source *source);

/* Fails unless path leads to that file, unchanged. */
sd_status sd_source_check_name(const sd_source *source, const char *path, sd_error *err);

/* Tells the source that a save has written this file, which may have taken its name. */
void sd_source_note_written(sd_source *source, sd_file_info written);

/* Tells it that a save has removed its file, so the name is no longer its own. */
void sd_source_note_removed(sd_source *source);

#endif
