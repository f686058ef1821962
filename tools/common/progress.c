#include "common/progress.h"

#include "common/terminal.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum { BAR_WIDTH = 24 };

static const double FIRST_DRAW_SECONDS = 0.4;
static const double REDRAW_SECONDS = 0.1;
static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

static bool is_waiting;
static volatile sig_atomic_t told_of_waiting;
static atomic_int caught_signal;
static struct sigaction old_actions[COUNT_OF(ending_signals)];

static struct {
    const char *verb;
    double started;
    double next_draw;
    bool wanted;
    bool on_screen;
} bar;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void draw(double done, double total, double seconds)
{
    int filled = (int)(BAR_WIDTH * done / total);
    fprintf(stderr, "\r%s [%.*s%*s] %3.0f%%  %.0f MB/s  %.0f s left\033[K", bar.verb, filled,
            "========================", BAR_WIDTH - filled, "", 100 * done / total,
            done / seconds / 1e6, seconds * (total - done) / done);
    bar.on_screen = true;
}

static bool advance(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    if (is_waiting) {
        waiting_end();
        bar.started = now();
        bar.next_draw = bar.started + FIRST_DRAW_SECONDS;
    }
    double time = bar.wanted ? now() : 0;
    if (done > 0 && time >= bar.next_draw) {
        draw((double)done, (double)total, time - bar.started);
        bar.next_draw = time + REDRAW_SECONDS;
    }
    return !caught_signal;
}

const sd_work_options *progress_start(const char *verb)
{
    static sd_work_options work = {.struct_size = sizeof work, .progress = advance};
    progress_clear();
    work.threads = cli.threads;
    bar.verb = verb;
    bar.wanted = !cli.quiet && is_terminal(stderr);
    bar.started = now();
    bar.next_draw = bar.started + FIRST_DRAW_SECONDS;
    return &work;
}

void progress_clear(void)
{
    if (bar.on_screen)
        fputs("\r\033[K", stderr);
    bar.on_screen = false;
}

static void tell_of_waiting(int number)
{
    static const char text[] = "\rReading...\033[K";
    (void)number;
    int code = errno;
    told_of_waiting = write(STDERR_FILENO, text, sizeof text - 1) > 0;
    errno = code;
}

void waiting_start(void)
{
    if (cli.quiet || !is_terminal(stderr))
        return;
    struct sigaction action = {.sa_handler = tell_of_waiting, .sa_flags = SA_RESTART};
    struct itimerval delay = {.it_value.tv_usec = (suseconds_t)(FIRST_DRAW_SECONDS * 1e6)};
    sigaction(SIGALRM, &action, NULL);
    setitimer(ITIMER_REAL, &delay, NULL);
    is_waiting = true;
}

void waiting_end(void)
{
    if (is_waiting)
        setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    bar.on_screen |= told_of_waiting;
    if (told_of_waiting)
        progress_clear();
    is_waiting = false;
    told_of_waiting = 0;
}

static void catch_signal(int number)
{
    caught_signal = number;
}

void defer_signals(void)
{
    struct sigaction action = {.sa_handler = catch_signal, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < COUNT_OF(ending_signals); i++) {
        /* One that is ignored, as under nohup, stays so. */
        sigaction(ending_signals[i], NULL, &old_actions[i]);
        if (old_actions[i].sa_handler != SIG_IGN)
            sigaction(ending_signals[i], &action, NULL);
    }
}

void resume_signals(void)
{
    progress_clear();
    for (size_t i = 0; i < COUNT_OF(ending_signals); i++)
        sigaction(ending_signals[i], &old_actions[i], NULL);
    if (caught_signal)
        raise(caught_signal);
}
