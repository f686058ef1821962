/* timed FILE COMMAND...: runs the command, and writes its seconds, its peak resident bytes and its
 * seconds of CPU time to FILE. A process inherits its parent's peak, so the parent must be smaller
 * than Python. */
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 126;
    double start = now();
    pid_t child;
    int code = posix_spawnp(&child, argv[2], NULL, NULL, argv + 2, environ);
    if (code != 0) {
        fprintf(stderr, "%s: %s\n", argv[2], strerror(code));
        return 127;
    }
    int status;
    struct rusage usage;
    if (wait4(child, &status, 0, &usage) != child)
        return 126;
    double seconds = now() - start;
    FILE *file = fopen(argv[1], "w");
    if (!file)
        return 126;
    double busy = (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                  (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
    fprintf(file, "%.6f %ld %.6f\n", seconds, usage.ru_maxrss * 1024, busy);
    if (fclose(file) != 0)
        return 126;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
