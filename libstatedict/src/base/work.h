/* Long operations: their progress, their cancellation and their threads. */
#ifndef SD_BASE_WORK_H
#define SD_BASE_WORK_H

#include "base/error.h"

#include <pthread.h>
#include <stdatomic.h>

/* Large inputs are dealt to threads in pieces of this many bytes. */
enum { SD_PIECE_SIZE = 8 << 20 };

typedef struct sd_work {
    sd_work_options options; /* threads is at least 1 */
    pthread_mutex_t lock;
    uint64_t total; /* set by the operation, once it knows */
    uint64_t done;
    size_t task_memory; /* what a task may allocate; with much, fewer threads run */
    atomic_bool stopped;
} sd_work;

sd_work sd_work_start(const sd_work_options *options);

/* Counts bytes as done. SD_ERR_CANCELLED if the caller, or a failure on another thread, says to
 * stop. work may be NULL. */
sd_status sd_work_advance(sd_work *work, uint64_t bytes, sd_error *err);

/* scratch is the thread's own memory, of the size given to sd_work_run(). */
typedef sd_status sd_task_fn(void *context, size_t index, void *scratch, sd_error *err);

/* Runs task for each index below count, on the calling thread and others, up to the first
 * failure. */
sd_status sd_work_run(sd_work *work, size_t count, sd_task_fn *task, void *context,
                      size_t scratch_size, sd_error *err);

#endif
