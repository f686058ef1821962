#include "common/text.h"

#include "common/terminal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *next_buffer(size_t capacity)
{
    static struct {
        char *data;
        size_t capacity;
    } buffers[32];
    static size_t turn;
    turn = (turn + 1) % COUNT_OF(buffers);
    if (buffers[turn].capacity < capacity) {
        free(buffers[turn].data);
        buffers[turn].capacity = capacity + 128;
        buffers[turn].data = must(malloc(buffers[turn].capacity));
    }
    return buffers[turn].data;
}

const char *formatted(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t capacity = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *text = next_buffer(capacity);
    va_start(args, format);
    vsnprintf(text, capacity, format, args);
    va_end(args);
    return text;
}

const char *escaped_bytes(const char *bytes, size_t size)
{
    /* Most text needs no escapes, and so no second try. */
    char *text = next_buffer(size + 1);
    size_t length = sd_text_escape(text, size + 1, bytes, size);
    if (length > size) {
        text = next_buffer(length + 1);
        sd_text_escape(text, length + 1, bytes, size);
    }
    return text;
}

const char *escaped(const char *text)
{
    return escaped_bytes(text, strlen(text));
}

static bool continues_character(char byte)
{
    return (byte & 0xC0) == 0x80;
}

/* No character takes more columns than bytes. */
const char *shortened(const char *text, size_t width)
{
    if (display_width(text) <= width)
        return text;
    size_t room = width > 3 ? width - 3 : 0;
    size_t head = room / 2;
    const char *tail = text + strlen(text) - (room - head);
    while (head > 0 && continues_character(text[head]))
        head--;
    while (continues_character(*tail))
        tail++;
    return formatted("%.*s...%s", (int)head, text, tail);
}

const char *shell_word(const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%";
    if (text[0] && !text[strspn(text, plain)])
        return text;
    /* Only $'...' can spell a control character. */
    bool needs_bytes = strcmp(escaped(text), text) != 0;
    char *word = next_buffer(4 * strlen(text) + 4);
    char *end = stpcpy(word, needs_bytes ? "$'" : "'");
    for (; *text; text++) {
        if (needs_bytes && !strchr(plain, *text))
            end += snprintf(end, 5, "\\x%02x", (unsigned char)*text);
        else if (*text == '\'')
            end = stpcpy(end, "'\\''");
        else
            *end++ = *text;
    }
    stpcpy(end, "'");
    return word;
}

const char *count_text(uint64_t count)
{
    enum { CAPACITY = 32 };
    char *start = next_buffer(CAPACITY) + CAPACITY - 1;
    *start = '\0';
    for (int digits = 0; digits == 0 || count > 0; digits++, count /= 10) {
        if (digits > 0 && digits % 3 == 0)
            *--start = ',';
        *--start = (char)('0' + count % 10);
    }
    return start;
}

const char *counted(uint64_t count, const char *noun)
{
    return formatted("%s %s%s", count_text(count), noun, count == 1 ? "" : "s");
}

const char *size_text(uint64_t bytes)
{
    static const char *const units[] = {"KB", "MB", "GB", "TB", "PB", "EB"};
    if (bytes < 1000)
        return counted(bytes, "byte");
    double size = (double)bytes / 1000;
    size_t unit = 0;
    for (; size >= 999.95; unit++)
        size /= 1000;
    return formatted("%.1f %s", size, units[unit]);
}

const char *short_count_text(uint64_t count)
{
    double number = (double)count / 1000;
    const char *unit = "KMBT";
    for (; number >= 999.95 && unit[1]; unit++)
        number /= 1000;
    return count < 1000 ? count_text(count) : formatted("%.1f%c", number, *unit);
}

/* snprintf() would take a fifth of a long listing's time. */
static char *append_number(char *end, uint64_t number)
{
    char digits[20];
    char *start = digits + sizeof digits;
    do
        *--start = (char)('0' + number % 10);
    while ((number /= 10) > 0);
    size_t size = (size_t)(digits + sizeof digits - start);
    return (char *)memcpy(end, start, size) + size;
}

const char *shape_text(const sd_tensor *tensor)
{
    return sizes_text(sd_tensor_rank(tensor), sd_tensor_shape(tensor));
}

const char *sizes_text(size_t rank, const int64_t *shape)
{
    enum { PER_DIMENSION = 24 };
    char *text = next_buffer(PER_DIMENSION * rank + 3);
    char *end = stpcpy(text, "[");
    for (size_t d = 0; d < rank; d++)
        end = append_number(stpcpy(end, d ? ", " : ""), (uint64_t)shape[d]);
    stpcpy(end, "]");
    return text;
}

const char *path_text(const sd_path *path)
{
    enum { USUAL_CAPACITY = 256 };
    char *text = next_buffer(USUAL_CAPACITY);
    size_t length = sd_path_text(path, text, USUAL_CAPACITY);
    if (length >= USUAL_CAPACITY) {
        text = next_buffer(length + 1);
        sd_path_text(path, text, length + 1);
    }
    return text;
}

const char *value_text(const sd_value *value, size_t width)
{
    return sd_value_describe(value, next_buffer(width + 1), width + 1);
}

const char *key_text(const sd_value *key)
{
    size_t size;
    const char *string = sd_value_kind(key) == SD_KIND_STRING ? sd_value_string(key, &size) : NULL;
    return string ? escaped_bytes(string, size) : value_text(key, 119);
}

const char *path_name(const sd_path *path)
{
    return path ? path_text(path) : "(top level)";
}

const char *in_path(const sd_path *path)
{
    return path ? formatted(" in '%s'", path_text(path)) : "";
}
