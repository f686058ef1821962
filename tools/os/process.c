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

#ifdef __GLIBC__
#include <malloc.h>
#endif

static sigset_t deferred;
static atomic_int caught_signal;

static const char *volatile late_text;
static volatile sig_atomic_t told;
static struct sigaction old_alarm;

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

void release_free_memory(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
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
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tell_now, .sa_flags = SA_RESTART},
              &old_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = (suseconds_t)(seconds * 1e6)},
              NULL);
}

bool cancel_telling(void)
{
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    sigaction(SIGALRM, &old_alarm, NULL);
    return told;
}

void reserve_standard_streams(void)
{
    /* open() gives the lowest free number. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
    }
}

void ignore_file_size_signal(void)
{
    signal(SIGXFSZ, SIG_IGN);
}

static bool is_among(int number, const int *signals, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (signals[i] == number)
            return true;
    }
    return false;
}

static bool ends_process(int number)
{
    static const int harmless[] = {
        SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH,
#ifdef SIGINFO /* macOS and the BSDs */
        SIGINFO, SIGIO,
#endif
    };
    return !is_among(number, harmless, COUNT_OF(harmless));
}

/* After a real fault the work cannot go on, unlike when another program sends the same signal. */
static void catch_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    caught_signal = number;
    bool was_sent = info->si_code <= 0 || info->si_code == SI_USER || info->si_code == SI_QUEUE;
    if (!was_sent && is_among(number, faults, COUNT_OF(faults))) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

void defer_signals(void)
{
    struct sigaction action = {.sa_sigaction = catch_signal, .sa_flags = SA_RESTART | SA_SIGINFO};
    sigemptyset(&deferred);
    for (int number = 1; number < NSIG; number++) {
        /* One that is ignored, as under nohup, or handled, as by a profiler, stays so. */
        struct sigaction old;
        if (ends_process(number) && sigaction(number, NULL, &old) == 0 &&
            old.sa_handler == SIG_DFL && sigaction(number, &action, NULL) == 0)
            sigaddset(&deferred, number);
    }
}

void resume_signals(void)
{
    for (int number = 1; number < NSIG; number++) {
        if (sigismember(&deferred, number) == 1)
            signal(number, SIG_DFL);
    }
    if (caught_signal)
        raise(caught_signal);
}

bool is_interrupted(void)
{
    return caught_signal != 0;
}
