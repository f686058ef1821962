#include "base/error.h"

#include "base/checksum.h"
#include "base/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { TEXT_SIZE = sizeof(((sd_error *)NULL)->message), RAW_SIZE = 8 * TEXT_SIZE };

/* sd_error can never grow, and the library has no state of its own. So the last bytes of the advice
 * hold this, and the candidates follow the message's NUL. */
typedef struct details {
    uint32_t candidates;
    uint16_t kept; /* of those */
    uint16_t cause;
    uint16_t reason;   /* where the message goes on after the name of a damaged file; or 0 */
    uint32_t name_crc; /* of that name */
} details;

enum { ADVICE_SIZE = TEXT_SIZE - sizeof(details) };

#define IF_TRUSTED "If you trust the file, raise the limit "

/* The advice names no tool and no flag, since a program that links the library has its own. */
static const struct {
    sd_status status;
    const char *advice;
} causes[] = {
    [SD_CAUSE_NO_SUCH_FILE] = {SD_ERR_IO, "Check the path."},
    [SD_CAUSE_NO_PERMISSION] = {SD_ERR_IO, "Check the permissions of the file and its folder."},
    [SD_CAUSE_NO_SPACE] = {SD_ERR_IO,
                           "Free some space, or write to another disk. No file was changed."},
    [SD_CAUSE_OUTPUT_IS_FOLDER] = {SD_ERR_IO, "Name a regular file."},
    [SD_CAUSE_CHANGED] = {SD_ERR_IO,
                          "Wait until the program that writes it has finished, then try again."},
    [SD_CAUSE_NOT_A_CHECKPOINT] = {SD_ERR_FORMAT,
                                   "Check the path, and see what the file is with the command "
                                   "file(1)."},
    [SD_CAUSE_DAMAGED] = {SD_ERR_FORMAT, "Copy or download the file again if you can."},
    [SD_CAUSE_MALFORMED_LISTING] = {SD_ERR_FORMAT, "Use the listing as it was written."},
    [SD_CAUSE_LISTING] = {SD_ERR_UNSUPPORTED, "Use the checkpoint that it was made from."},
    [SD_CAUSE_NO_HASHES] = {SD_ERR_UNSUPPORTED, "Make it again, with hashes."},
    [SD_CAUSE_WHOLE_MODEL] = {SD_ERR_UNSUPPORTED, "Take out its state dict first."},
    [SD_CAUSE_NOT_IN_PLACE] = {SD_ERR_UNSUPPORTED,
                               "Save it under another name, as an ordinary checkpoint."},
    [SD_CAUSE_MAX_PICKLE_SIZE] = {SD_ERR_LIMIT, IF_TRUSTED "max_pickle_size."},
    [SD_CAUSE_MAX_DEPTH] = {SD_ERR_LIMIT, IF_TRUSTED "max_depth."},
    [SD_CAUSE_MAX_PATHS] = {SD_ERR_LIMIT, IF_TRUSTED "max_paths."},
    [SD_CAUSE_MAX_INFLATION] = {SD_ERR_LIMIT, IF_TRUSTED "max_inflation."},
    [SD_CAUSE_MAX_EXPANSION] = {SD_ERR_LIMIT, IF_TRUSTED "max_expansion."},
    [SD_CAUSE_NO_SUCH_PATH] = {SD_ERR_NOT_FOUND, ""},
    [SD_CAUSE_NO_STATE_DICT] = {SD_ERR_NOT_FOUND, "Select the dict that you mean."},
    [SD_CAUSE_SEVERAL_STATE_DICTS] = {SD_ERR_AMBIGUOUS, ""},
    [SD_CAUSE_SEVERAL_FILES] = {SD_ERR_AMBIGUOUS, ""},
    [SD_CAUSE_SEVERAL_MEMBERS] = {SD_ERR_AMBIGUOUS, "Choose the member that you mean."},
    [SD_CAUSE_FILE_EXISTS] = {SD_ERR_EXISTS, "Choose another name, or ask to replace it."},
    [SD_CAUSE_PREFIX_EXISTS] = {SD_ERR_EXISTS, "Ask to add it again, or select another part."},
    [SD_CAUSE_LOCKED] = {SD_ERR_CONFLICT, "Wait until that program has finished, then try again."},
    [SD_CAUSE_UNSUPPORTED_TENSOR] = {SD_ERR_CONFLICT,
                                     "Write the zip format, or ask to skip what is unsupported."},
    [SD_CAUSE_LONE_SHARD] = {SD_ERR_CONFLICT,
                             "Open its folder to change all shards and the index together."},
    [SD_CAUSE_OUTPUT_IS_INPUT] = {SD_ERR_ARGUMENT, "Save in place, or choose another name."},
    [SD_CAUSE_LOSES_WEIGHTS] = {SD_ERR_CONFLICT, ""},
    [SD_CAUSE_NO_SUCH_MEMBER] = {SD_ERR_NOT_FOUND, "Choose one of the members that it has."},
    [SD_CAUSE_SHADOWED] = {SD_ERR_EXISTS, "Remove that file, or write to another folder."},
    [SD_CAUSE_PART_OF_MODEL] = {SD_ERR_CONFLICT, ""},
    [SD_CAUSE_BROKEN_SET] = {SD_ERR_FORMAT, "Gather one file for each rank, all from the same save "
                                            "and from all machines, in one folder."},
    [SD_CAUSE_NO_CONFIG] = {SD_ERR_NOT_FOUND,
                            "Name the model's configuration, or write the number in the recipe."},
    [SD_CAUSE_NO_LORA_CONFIG] = {SD_ERR_NOT_FOUND,
                                 "Give the adapter's configuration, or its alpha."},
    [SD_CAUSE_NO_BLOCK_SIZE] = {SD_ERR_NOT_FOUND, "Give the size of the blocks."},
    [SD_CAUSE_NO_SPECTRAL_DIM] = {SD_ERR_NOT_FOUND,
                                  "Give it: 1 for a transposed convolution, and else 0."},
    [SD_CAUSE_HANG] = {SD_ERR_DEVICE,
                       "Look for Xid lines in the kernel's log (dmesg). If the GPU is only slow, "
                       "set STATEDICT_GPU_TIMEOUT to more seconds."},
    [SD_CAUSE_LONE_ADAPTER] = {SD_ERR_NOT_FOUND, "Merge the adapter into its base model."},
    [SD_CAUSE_SCALED_WEIGHT] = {SD_ERR_CONFLICT, "Use weights that are not quantized."},
    [SD_CAUSE_NEEDS_FOLDING] = {SD_ERR_CONFLICT, "Fold it into plain weights first."},
    [SD_CAUSE_NEEDED_TENSOR] = {SD_ERR_CONFLICT, "Use a model that has it."},
};

static details details_of(const sd_error *err)
{
    details found = {0};
    if (err && memchr(err->advice, '\0', ADVICE_SIZE))
        memcpy(&found, err->advice + ADVICE_SIZE, sizeof found);
    return found;
}

static void set_details(sd_error *err, details given)
{
    memcpy(err->advice + ADVICE_SIZE, &given, sizeof given);
}

/* A long path or key must not push the cause out, so it is the middle that goes. */
static void store_escaped(char *field, size_t capacity, const char *raw)
{
    size_t size = strlen(raw);
    if (sd_text_escape(field, capacity, raw, size) < capacity)
        return;
    size_t tail = size < capacity / 2 ? size : capacity / 2;
    while (((unsigned char)raw[size - tail] & 0xC0) == 0x80 ||
           sd_text_escape(NULL, 0, raw + size - tail, tail) >= capacity / 2)
        tail--;
    sd_text_escape(field, capacity / 2 - sizeof "...", raw, size);
    size_t used = strlen(field);
    memcpy(field + used, "...", sizeof "...");
    sd_text_escape(field + used + 3, capacity / 2, raw + size - tail, tail);
}

static void store_formatted(char *field, size_t capacity, const char *format, va_list args)
{
    char raw[RAW_SIZE];
    vsnprintf(raw, sizeof raw, format, args);
    store_escaped(field, capacity, raw);
}

void sd_error_fill(sd_error *err, sd_status status, const char *format, ...)
{
    if (!err)
        return;
    va_list args;
    va_start(args, format);
    store_formatted(err->message, TEXT_SIZE, format, args);
    va_end(args);
    err->status = status;
    err->advice[0] = '\0';
    sd_error_set_cause(err, SD_CAUSE_OTHER);
}

sd_status sd_error_fill_cause(sd_error *err, sd_cause cause, const char *format, ...)
{
    if (err) {
        va_list args;
        va_start(args, format);
        store_formatted(err->message, TEXT_SIZE, format, args);
        va_end(args);
        err->status = causes[cause].status;
        sd_advise(err, "%s", causes[cause].advice);
        sd_error_set_cause(err, cause);
    }
    return causes[cause].status;
}

void sd_advise(sd_error *err, const char *format, ...)
{
    if (!err)
        return;
    va_list args;
    va_start(args, format);
    store_formatted(err->advice, ADVICE_SIZE, format, args);
    va_end(args);
}

void sd_error_set_cause(sd_error *err, sd_cause cause)
{
    if (err)
        set_details(err, (details){.cause = (uint16_t)cause});
}

void sd_error_prepend(sd_error *err, const char *format, ...)
{
    if (!err)
        return;
    char context[TEXT_SIZE];
    va_list args;
    va_start(args, format);
    store_formatted(context, sizeof context, format, args);
    va_end(args);
    char raw[RAW_SIZE];
    snprintf(raw, sizeof raw, "%s: %s", context, err->message);
    store_escaped(err->message, TEXT_SIZE, raw);
    sd_error_set_cause(err, sd_error_cause(err));
}

static const char *advice_for(int code)
{
    switch (code) {
    case ENOTDIR:
    case ENAMETOOLONG:
    case ELOOP:
        return causes[SD_CAUSE_NO_SUCH_FILE].advice;
    case EROFS:
        return "Write to another disk.";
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
    sd_cause cause = code == ENOENT                     ? SD_CAUSE_NO_SUCH_FILE
                     : code == EACCES || code == EPERM  ? SD_CAUSE_NO_PERMISSION
                     : code == ENOSPC || code == EDQUOT ? SD_CAUSE_NO_SPACE
                                                        : SD_CAUSE_OTHER;
    sd_error_fill(err, SD_ERR_IO, "%s: cannot %s: %s", name, action, strerror(code));
    sd_advise(err, "%s", cause ? causes[cause].advice : advice_for(code));
    sd_error_set_cause(err, cause);
}

void sd_error_fill_damage(sd_error *err, const char *name, const char *format, ...)
{
    char reason[RAW_SIZE / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(reason, sizeof reason, format, args);
    va_end(args);
    sd_error_fill_cause(err, SD_CAUSE_DAMAGED, "%s: %s", name, reason);
    /* A long message loses its middle, which leaves a short name whole. */
    size_t start = sd_text_escape(NULL, 0, name, strlen(name)) + strlen(": ");
    if (err && start < TEXT_SIZE / 2 - 16)
        set_details(err, (details){.cause = SD_CAUSE_DAMAGED,
                                   .reason = (uint16_t)start,
                                   .name_crc = sd_crc(0, name, strlen(name))});
}

const char *sd_error_reason(const sd_error *err, const char *name)
{
    details found = details_of(err);
    bool is_named = found.reason > 0 && found.name_crc == sd_crc(0, name, strlen(name));
    return err->message + (is_named ? found.reason : 0);
}

void sd_choices_add(sd_choices *choices, const char *name, size_t size)
{
    size_t room = sizeof choices->names - choices->size;
    if (choices->count++ != choices->kept)
        return;
    size_t length = sd_text_escape(choices->names + choices->size, room, name, size);
    choices->kept += length < room;
    choices->size += length < room ? length + 1 : 0;
}

const char *sd_choices_text(sd_choices *choices, const char *quote)
{
    sd_line line = sd_line_start(choices->text, sizeof choices->text);
    for (size_t at = 0; at < choices->size; at += strlen(choices->names + at) + 1) {
        sd_line_printf(&line, "%s%s", at ? ", " : "", quote);
        sd_line_add(&line, sd_text_of(choices->names + at));
        sd_line_printf(&line, "%s", quote);
    }
    if (choices->kept < choices->count)
        sd_line_printf(&line, "%s...", choices->kept ? ", " : "");
    return sd_line_finish(&line);
}

void sd_error_offer(sd_error *err, const sd_choices *choices)
{
    if (!err)
        return;
    details given = {.candidates = (uint32_t)choices->count, .cause = details_of(err).cause};
    size_t used = strlen(err->message) + 1;
    for (size_t at = 0, size; at < choices->size; at += size, given.kept++) {
        size = strlen(choices->names + at) + 1;
        if (used + at + size > TEXT_SIZE)
            break;
        memcpy(err->message + used + at, choices->names + at, size);
    }
    set_details(err, given);
}

sd_cause sd_error_cause(const sd_error *err)
{
    return (sd_cause)details_of(err).cause;
}

size_t sd_error_candidate_count(const sd_error *err)
{
    return details_of(err).candidates;
}

const char *sd_error_candidate(const sd_error *err, size_t index)
{
    if (index >= details_of(err).kept)
        return NULL;
    size_t at = 0;
    for (size_t i = 0; i <= index && at < TEXT_SIZE; i++)
        at += strnlen(err->message + at, TEXT_SIZE - at) + 1;
    return at < TEXT_SIZE && memchr(err->message + at, '\0', TEXT_SIZE - at) ? err->message + at
                                                                             : NULL;
}
