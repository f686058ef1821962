/* Every call that the tools make to the operating system. None needs more than POSIX. */
#ifndef SD_TOOLS_OS_H
#define SD_TOOLS_OS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* files.c */

bool is_folder(const char *path);
bool is_symbolic_link(const char *path);
bool has_other_names(const char *path); /* it is a file with several hard links */
bool is_taken(const char *name);
bool can_write_in(const char *folder);
bool make_folder(const char *path);   /* errno says why not */
uint64_t file_size(const char *path); /* 0 if it is unknown */

/* Unless it replaces one, the file must be new. errno says why it failed. */
bool write_text_file(const char *path, const char *text, bool replaces);

/* Whether a command could read the file again, as it cannot a pipe. */
bool can_be_reread(const char *path);

/* process.c */

/* Whether the stream is a terminal that can redraw a line. */
bool is_terminal(FILE *stream);

/* The terminal's columns, or 80. */
size_t terminal_width(FILE *stream);

/* Sends a stream to /dev/null, and returns what unmute() needs. */
int mute(FILE *stream);
void unmute(FILE *stream, int saved);

void get_host_name(char *name, size_t capacity);
double monotonic_seconds(void);

/* For the end of a step. glibc keeps what was freed, which the next step's tables seldom fit. */
void release_free_memory(void);

/* Writes text to stderr after less than a second, unless it is cancelled before. Cancelling tells
 * whether it was written. */
void tell_later(const char *text, double seconds);
bool cancel_telling(void);

/* Keeps a file from taking the number of a closed standard stream, and with it our messages. Using
 * such a stream still fails. */
void reserve_standard_streams(void);

/* Going past `ulimit -f` is then an ordinary failed write. */
void ignore_file_size_signal(void);

/* Between these two, a signal that would end the process is only noted, so that the work can clean
 * up. The second then ends the process by that signal. */
void defer_signals(void);
void resume_signals(void);
bool is_interrupted(void);

/* watchdog.c */

/* Calls expired() on another thread, unless it is fed or stopped within so many seconds. */
void watchdog_start(double seconds, void (*expired)(void));
void watchdog_feed(double seconds);
void watchdog_stop(void);

#endif
