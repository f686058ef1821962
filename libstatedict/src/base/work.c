#include "base/work.h"

#include "base/memory.h"
#include "os/os.h"

/* All threads' memory together stays below this, however many CPUs there are. */
enum { SCRATCH_BUDGET = 32 << 20 };

sd_work sd_work_start(const sd_work_options *options)
{
    sd_work work = {.lock = PTHREAD_MUTEX_INITIALIZER};
    sd_options_copy(&work.options, sizeof work.options, options);
    if (work.options.threads == 0)
        work.options.threads = sd_os_cpus();
    return work;
}

sd_status sd_work_advance(sd_work *work, uint64_t bytes, sd_error *err)
{
    if (!work)
        return SD_OK;
    if (work->options.progress) {
        pthread_mutex_lock(&work->lock);
        work->done += bytes;
        uint64_t total = sd_max(work->done, work->total);
        if (!work->stopped && !work->options.progress(work->options.context, work->done, total))
            work->stopped = true;
        pthread_mutex_unlock(&work->lock);
    }
    return work->stopped ? sd_fail(err, SD_ERR_CANCELLED, "cancelled") : SD_OK;
}

typedef struct pool {
    sd_work *work;
    sd_task_fn *task;
    void *context;
    size_t count;
    atomic_size_t next;
    sd_status status;
    sd_error *err;
} pool;

typedef struct worker {
    pool *shared;
    void *scratch;
    pthread_t thread;
} worker;

static void record_failure(pool *shared, sd_status status, const sd_error *err)
{
    pthread_mutex_lock(&shared->work->lock);
    if (shared->status == SD_OK) {
        shared->status = status;
        if (shared->err)
            *shared->err = *err;
    }
    shared->work->stopped = true;
    pthread_mutex_unlock(&shared->work->lock);
}

static void *take_tasks(void *argument)
{
    const worker *self = argument;
    pool *shared = self->shared;
    sd_error err;
    for (size_t index; (index = atomic_fetch_add(&shared->next, 1)) < shared->count;) {
        sd_status status = shared->work->stopped
                               ? sd_fail(&err, SD_ERR_CANCELLED, "cancelled")
                               : shared->task(shared->context, index, self->scratch, &err);
        if (status != SD_OK) {
            record_failure(shared, status, &err);
            break;
        }
    }
    return NULL;
}

sd_status sd_work_run(sd_work *work, size_t count, sd_task_fn *task, void *context,
                      size_t scratch_size, sd_error *err)
{
    if (count == 0)
        return SD_OK;
    scratch_size = (scratch_size | 63) + 1;
    size_t affordable =
        sd_max(1, SCRATCH_BUDGET / sd_max(scratch_size + work->task_memory, 64 << 10));
    size_t threads = sd_max(1, sd_min(sd_min(work->options.threads, count), affordable));
    pool shared = {.work = work, .task = task, .context = context, .count = count, .err = err};
    worker *workers = calloc(threads, sizeof *workers);
    /* glibc cannot reuse what aligned_alloc() gave, so many runs would swell the heap. */
    char *memory = malloc(threads * scratch_size + 63);
    if (workers && memory) {
        char *scratch = memory + (-(uintptr_t)memory & 63);
        for (size_t i = 0; i < threads; i++)
            workers[i] = (worker){.shared = &shared, .scratch = scratch + i * scratch_size};
        /* If the system refuses a thread, those that exist do the work. */
        size_t started = 1;
        while (started < threads &&
               pthread_create(&workers[started].thread, NULL, take_tasks, &workers[started]) == 0)
            started++;
        take_tasks(&workers[0]);
        for (size_t i = 1; i < started; i++)
            pthread_join(workers[i].thread, NULL);
    } else {
        shared.status = sd_fail_memory(err);
    }
    free(memory);
    free(workers);
    return shared.status;
}
