#include "os/os.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

static _Atomic double deadline; /* 0 while it sleeps */
static void (*on_expiry)(void);

static void *watch(void *unused)
{
    for (;;) {
        nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
        double due = deadline;
        if (due == 0)
            return unused;
        /* A process that was suspended gets a moment to show that it is alive. */
        if (monotonic_seconds() > due) {
            nanosleep(&(struct timespec){.tv_sec = 1}, NULL);
            if (deadline == due)
                on_expiry();
        }
    }
}

void watchdog_start(double seconds, void (*expired)(void))
{
    pthread_t thread;
    on_expiry = expired;
    watchdog_feed(seconds);
    if (pthread_create(&thread, NULL, watch, NULL) == 0)
        pthread_detach(thread);
}

void watchdog_feed(double seconds)
{
    deadline = monotonic_seconds() + seconds;
}

void watchdog_stop(void)
{
    deadline = 0;
}
