#include "common/cli.h"
#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
static struct sigaction old_actions[COUNT_OF(ending_signals)];
static atomic_int caught_signal;

static const char *volatile late_text;
static volatile sig_atomic_t told;

bool is_terminal(FILE *stream)
{
    static int known[2] = {-1, -1};
    int *answer = &known[stream == stderr];
    if (*answer < 0) {
        const char *kind = getenv("TERM");
        *answer = isatty(fileno(stream)) && !(kind && strcmp(kind, "dumb") == 0);
    }
    return *answer;
}

size_t terminal_width(FILE *stream)
{
    struct winsize size;
    return is_terminal(stream) && ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col >= 40
               ? size.ws_col
               : 80;
}

int mute(FILE *stream)
{
    int saved = dup(fileno(stream));
    int nothing = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(nothing, fileno(stream));
    close(nothing);
    return saved;
}

void unmute(FILE *stream, int saved)
{
    dup2(saved, fileno(stream));
    close(saved);
}

void get_host_name(char *name, size_t capacity)
{
    (void)gethostname(name, capacity - 1);
}

double monotonic_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void tell_now(int number)
{
    (void)number;
    int code = errno;
    told = write(STDERR_FILENO, late_text, strlen(late_text)) > 0;
    errno = code;
}

void tell_later(const char *text, double seconds)
{
    late_text = text;
    told = 0;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tell_now, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = (suseconds_t)(seconds * 1e6)},
              NULL);
}

bool cancel_telling(void)
{
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    return told;
}

void ignore_file_size_signal(void)
{
    signal(SIGXFSZ, SIG_IGN);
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
    for (size_t i = 0; i < COUNT_OF(ending_signals); i++)
        sigaction(ending_signals[i], &old_actions[i], NULL);
    if (caught_signal)
        raise(caught_signal);
}

bool is_interrupted(void)
{
    return caught_signal != 0;
}
