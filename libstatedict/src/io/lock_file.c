#include "io/lock_file.h"

#include "base/checksum.h"
#include "base/text.h"
#include "io/output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Each try that fails with ENOENT means that another writer has just finished. */
enum { MOST_TRIES = 8 };

/* A file that is there but not locked was left by a writer that was killed. Where the file system
 * has no locks, nobody can tell, so only the writer that created it goes on: others get ENOLCK. */
static int try_to_take(sd_lock_file *lock)
{
    int code = sd_os_open(&lock->fd, lock->path, SD_OPEN_NEW);
    bool is_new = code == 0;
    if (code == EEXIST)
        code = sd_os_open(&lock->fd, lock->path, SD_OPEN_EDIT);
    if (code == EACCES && sd_os_open(&lock->fd, lock->path, SD_OPEN_READ) == 0)
        code = 0; /* it is another user's */
    if (code)
        return code;
    code = sd_os_lock(lock->fd);
    if (code != 0 && code != EWOULDBLOCK)
        code = is_new ? 0 : ENOLCK;
    if (code == 0 && !sd_same_file(sd_os_fstat(lock->fd), sd_os_lstat(lock->path)))
        code = ENOENT;
    if (code)
        sd_os_close(&lock->fd);
    return code;
}

sd_status sd_lock_file_take(sd_lock_file *lock, const char *guarded_path, sd_error *err)
{
    /* The guarded name itself may leave no room for more characters. */
    const char *guarded = sd_base_name(guarded_path);
    char name[32];
    snprintf(name, sizeof name, ".statedict-%08" PRIx32 ".lock",
             sd_crc(0, guarded, strlen(guarded)));
    *lock = (sd_lock_file){sd_path_beside(guarded_path, name), -1};
    if (!lock->path)
        return sd_fail_memory(err);
    int code = ENOENT;
    for (int tries = 0; tries < MOST_TRIES && code == ENOENT; tries++)
        code = try_to_take(lock);
    if (code == 0)
        return SD_OK;
    sd_status status = code == EWOULDBLOCK || code == ENOLCK
                           ? sd_fail_locked(guarded_path, err)
                           : sd_fail_system(err, lock->path, "create", code);
    if (code == ENOLCK)
        sd_advise(err, "Wait until that program has finished. If it was killed, remove %s.",
                  lock->path);
    free(lock->path);
    return status;
}

/* The name goes first, so that nobody can take a lock on a file that is about to vanish. */
void sd_lock_file_release(sd_lock_file *lock)
{
    sd_os_remove(lock->path);
    sd_os_close(&lock->fd);
    free(lock->path);
}
