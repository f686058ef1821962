#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { TEXT_SIZE = sizeof(((sd_error *)NULL)->message), RAW_SIZE = 8 * TEXT_SIZE };

/* A long path or key must not push the cause out, so it is the middle that goes. */
static void store_escaped(char *field, const char *raw)
{
    size_t size = strlen(raw);
    if (sd_text_escape(field, TEXT_SIZE, raw, size) < TEXT_SIZE)
        return;
    size_t tail = size < TEXT_SIZE / 2 ? size : TEXT_SIZE / 2;
    while (((unsigned char)raw[size - tail] & 0xC0) == 0x80 ||
           sd_text_escape(NULL, 0, raw + size - tail, tail) >= TEXT_SIZE / 2)
        tail--;
    sd_text_escape(field, TEXT_SIZE / 2 - sizeof "...", raw, size);
    size_t used = strlen(field);
    memcpy(field + used, "...", sizeof "...");
    sd_text_escape(field + used + 3, TEXT_SIZE / 2, raw + size - tail, tail);
}

void sd_error_fill(sd_error *err, sd_status status, const char *format, ...)
{
    if (!err)
        return;
    char raw[RAW_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    err->status = status;
    store_escaped(err->message, raw);
    err->advice[0] = '\0';
}

void sd_advise(sd_error *err, const char *format, ...)
{
    if (!err)
        return;
    char raw[RAW_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    store_escaped(err->advice, raw);
}

void sd_error_prepend(sd_error *err, const char *format, ...)
{
    if (!err)
        return;
    char raw[RAW_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw - TEXT_SIZE - 2, format, args);
    va_end(args);
    size_t used = strlen(raw);
    snprintf(raw + used, sizeof raw - used, ": %s", err->message);
    store_escaped(err->message, raw);
}

static const char *advice_for(int code)
{
    switch (code) {
    case ENOENT:
    case ENOTDIR:
    case ENAMETOOLONG:
    case ELOOP:
        return "Check the path.";
    case EACCES:
    case EPERM:
        return "Check the permissions of the file and its folder.";
    case EROFS:
        return "Write to another disk.";
    case ENOSPC:
    case EDQUOT:
        return "Free some space, or write to another disk. No file was changed.";
    case EFBIG:
        return "Raise the limit on file size (ulimit -f), or write to another disk.";
    case EMFILE:
        return "Raise the limit on open files (ulimit -n).";
    default:
        return "Check the disk and the system's log, then try again.";
    }
}

void sd_error_fill_system(sd_error *err, const char *name, const char *action, int code)
{
    char buffer[128];
    sd_error_fill(err, SD_ERR_IO, "%s: cannot %s: %s", name, action,
                  strerror_r(code, buffer, sizeof buffer));
    sd_advise(err, "%s", advice_for(code));
}

static const char AFTER_DAMAGE[] =
    "Copy or download the file again if you can. Otherwise sd-verify says what is damaged, and "
    "sd-repair saves what is intact.";

bool sd_error_is_damage(const sd_error *err)
{
    return err->status == SD_ERR_CHECKSUM ||
           (err->status == SD_ERR_FORMAT && strcmp(err->advice, AFTER_DAMAGE) == 0);
}

void sd_error_fill_damage(sd_error *err, const char *name, const char *format, ...)
{
    char cause[RAW_SIZE / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    sd_error_fill(err, SD_ERR_FORMAT, "%s: %s", name, cause);
    sd_advise(err, "%s", AFTER_DAMAGE);
}
