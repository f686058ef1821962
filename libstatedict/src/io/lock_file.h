/* A lock on a name, for a file that may not exist yet or that is replaced while the lock is held.
 * It is a hidden file beside that name, which exists only as long as the lock. */
#ifndef SD_IO_LOCK_FILE_H
#define SD_IO_LOCK_FILE_H

#include "base/error.h"

typedef struct sd_lock_file {
    char *path;
    int fd;
} sd_lock_file;

/* Does not wait: SD_CAUSE_LOCKED if another writer has it. Release it only after a success. */
sd_status sd_lock_file_take(sd_lock_file *lock, const char *guarded_path, sd_error *err);
void sd_lock_file_release(sd_lock_file *lock);

#endif
