#include "formats/shared/text_file.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>

enum { LARGEST_SETTINGS = 64 << 20 };

static const char *wide_encoding(sd_text text)
{
    if (sd_text_starts(text, (sd_text){"\xff\xfe\0\0", 4}))
        return "UTF-32LE";
    if (sd_text_starts(text, (sd_text){"\0\0", 2}))
        return "UTF-32BE";
    if (sd_text_starts(text, sd_text_of("\xff\xfe")) || (text.size > 1 && text.data[1] == 0))
        return "UTF-16LE";
    return sd_text_starts(text, sd_text_of("\xfe\xff")) || text.data[0] == 0 ? "UTF-16BE" : NULL;
}

/* Replaces *data by its UTF-8. */
static sd_status decode(char **data, size_t *size, const char *name, const char *what,
                        sd_error *err)
{
    const char *encoding = *size > 0 ? wide_encoding((sd_text){*data, *size}) : NULL;
    if (!encoding)
        return SD_OK;
    size_t room = 2 * *size;
    char *utf8 = malloc(room);
    if (!utf8)
        return sd_fail_memory(err);
    char *in = *data;
    char *out = utf8;
    iconv_t converter = iconv_open("UTF-8", encoding);
    bool opened = (intptr_t)converter != -1;
    bool decoded = opened && iconv(converter, &in, size, &out, &room) != (size_t)-1;
    if (opened)
        iconv_close(converter);
    free(*data);
    *data = utf8;
    *size = (size_t)(out - utf8);
    if (decoded)
        return SD_OK;
    sd_error_fill(err, SD_ERR_FORMAT, "%s: %s starts as %s, but cannot be decoded as that", name,
                  what, encoding);
    sd_advise(err, "Save it as UTF-8, or copy it again in binary mode.");
    return SD_ERR_FORMAT;
}

sd_status sd_read_text(char **memory, sd_text *text, const sd_source *source, const char *what,
                       sd_error *err)
{
    size_t size = source->size;
    *memory = malloc(size + 1);
    sd_status status =
        *memory ? sd_source_read(source, 0, *memory, size, err) : sd_fail_memory(err);
    if (status == SD_OK)
        status = decode(memory, &size, source->name, what, err);
    *text = (sd_text){*memory, size};
    sd_text mark = sd_text_of("\xef\xbb\xbf");
    while (status == SD_OK && sd_text_starts(*text, mark))
        *text = sd_text_from(*text, mark.size);
    return status;
}

sd_status sd_parse_settings(json_t **out, sd_text text, const char *name, sd_error *err)
{
    json_error_t fault;
    errno = 0;
    *out = json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES, &fault);
    bool lacks_memory = errno == ENOMEM; /* which jansson does not always report */
    bool parsed = *out != NULL;
    if (!lacks_memory && json_is_object(*out))
        return SD_OK;
    json_decref(*out);
    *out = NULL;
    if (lacks_memory)
        return sd_fail_memory(err);
    if (parsed)
        sd_error_fill(err, SD_ERR_FORMAT, "%s: is a JSON list, and not an object", name);
    else
        sd_error_fill(err, SD_ERR_FORMAT, "%s: is not valid JSON (line %d, column %d: %s)", name,
                      fault.line, fault.column, fault.text);
    sd_advise(err, "Correct the file. JSON has straight double quotes, no comments, and no comma "
                   "before a closing bracket.");
    return SD_ERR_FORMAT;
}

sd_status sd_read_settings(json_t **out, const char *path, sd_error *err)
{
    sd_source *source;
    char *memory = NULL;
    sd_text text;
    *out = NULL;
    sd_status status = sd_source_open(&source, path, false, err);
    if (status == SD_OK && source->size > LARGEST_SETTINGS) {
        status = sd_fail(err, SD_ERR_FORMAT, "%s: is too large for a file of settings", path);
        sd_advise(err, "Name a JSON file.");
    }
    if (status == SD_OK)
        status = sd_read_text(&memory, &text, source, "it", err);
    if (status == SD_OK)
        status = sd_parse_settings(out, text, path, err);
    free(memory);
    sd_source_release(source);
    return status;
}

bool sd_json_integer(const json_t *value, int64_t *number)
{
    double real = json_number_value(value);
    bool fits = json_is_number(value) && real > -0x1p53 && real < 0x1p53;
    *number = fits ? (int64_t)real : 0;
    return fits && (double)*number == real;
}
