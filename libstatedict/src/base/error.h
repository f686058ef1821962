/* Filling in an sd_error. Text from files may be passed as it is: it is escaped here. */
#ifndef SD_BASE_ERROR_H
#define SD_BASE_ERROR_H

#include <statedict/core.h>

#define SD_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

void sd_error_fill(sd_error *err, sd_status status, const char *format, ...) SD_PRINTF(3);

/* Yields status. A macro, so that static analysis sees that a failure is returned. */
#define sd_fail(err, status, ...) (sd_error_fill(err, status, __VA_ARGS__), (sd_status)(status))

sd_status sd_error_fill_cause(sd_error *err, sd_cause cause, const char *format, ...) SD_PRINTF(3);

static inline sd_status sd_never_ok(sd_status status)
{
    return status == SD_OK ? SD_ERR_ARGUMENT : status;
}

/* The same for a failure with a cause, which gives the status and the usual advice. */
#define sd_fail_with(err, cause, ...) sd_never_ok(sd_error_fill_cause(err, cause, __VA_ARGS__))

/* Changes the cause of an error that was just filled, and drops its candidates. */
void sd_error_set_cause(sd_error *err, sd_cause cause);

/* Sets the next step of an error that was just filled. */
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

/* The message of such an error, without the name if that is the one given. */
const char *sd_error_reason(const sd_error *err, const char *name);

/* For a file that is cut off or contradicts itself: "name: reason", with the usual advice. */
#define sd_fail_damaged(err, name, ...) \
    (sd_error_fill_damage(err, name, __VA_ARGS__), (sd_status)SD_ERR_FORMAT)

/* What a caller could choose from. A zeroed one is empty. */
typedef struct sd_choices {
    size_t count;
    size_t kept;     /* the first ones, for which there was room */
    size_t size;     /* of those in names */
    char names[960]; /* safe to print, each with its NUL */
    char text[560];
} sd_choices;

void sd_choices_add(sd_choices *choices, const char *name, size_t size);

/* Lends them as a list for a message, each between two quotes. */
const char *sd_choices_text(sd_choices *choices, const char *quote);

/* Makes them the candidates of an error that was just filled. */
void sd_error_offer(sd_error *err, const sd_choices *choices);

#endif
