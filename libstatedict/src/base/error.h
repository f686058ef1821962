/* Filling in an sd_error. Text from files may be passed as it is: it is escaped here. */
#ifndef SD_BASE_ERROR_H
#define SD_BASE_ERROR_H

#include <statedict/core.h>

#define SD_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

void sd_error_fill(sd_error *err, sd_status status, const char *format, ...) SD_PRINTF(3);

/* Yields status. A macro, so that static analysis sees that a failure is returned. */
#define sd_fail(err, status, ...) (sd_error_fill(err, status, __VA_ARGS__), (sd_status)(status))

/* Adds the next step to an error that was just filled. */
void sd_advise(sd_error *err, const char *format, ...) SD_PRINTF(2);

/* Puts "context: " before the message of an error that was just filled. */
void sd_error_prepend(sd_error *err, const char *format, ...) SD_PRINTF(2);

void sd_error_fill_system(sd_error *err, const char *name, const char *action, int code);

/* "name: cannot ACTION: strerror(code)", with advice where the code suggests some. */
static inline sd_status sd_fail_system(sd_error *err, const char *name, const char *action,
                                       int code)
{
    sd_error_fill_system(err, name, action, code);
    return SD_ERR_IO;
}

static inline sd_status sd_fail_memory(sd_error *err)
{
    return sd_fail(err, SD_ERR_MEMORY, "out of memory");
}

void sd_error_fill_damage(sd_error *err, const char *name, const char *format, ...) SD_PRINTF(3);

/* Whether a failure is one of sd_fail_damaged() or of a checksum: the file is a checkpoint, but a
 * broken one. */
bool sd_error_is_damage(const sd_error *err);

/* For a file that is cut off or contradicts itself: "name: cause", with the usual advice. */
#define sd_fail_damaged(err, name, ...) \
    (sd_error_fill_damage(err, name, __VA_ARGS__), (sd_status)SD_ERR_FORMAT)

#endif
