/* Counted text, and a line of bounded length that is safe to print. */
#ifndef SD_BASE_TEXT_H
#define SD_BASE_TEXT_H

#include "base/error.h"

#include <string.h>

typedef struct sd_text {
    const char *data;
    size_t size;
} sd_text;

static inline sd_text sd_text_of(const char *string)
{
    return (sd_text){string, strlen(string)};
}

static inline bool sd_text_starts(sd_text text, sd_text start)
{
    return text.size >= start.size && memcmp(text.data, start.data, start.size) == 0;
}

static inline bool sd_text_equal(sd_text a, sd_text b)
{
    return a.size == b.size && sd_text_starts(a, b);
}

static inline bool sd_text_is(sd_text text, const char *string)
{
    return sd_text_equal(text, sd_text_of(string));
}

/* The words end with NULL. */
static inline bool sd_text_is_among(sd_text text, const char *const *words)
{
    while (*words && !sd_text_is(text, *words))
        words++;
    return *words != NULL;
}

/* The same whatever the case of ASCII letters. */
bool sd_word_is_among(sd_text word, const char *const *words);
#define SD_WORD_IS_AMONG(word, ...) sd_word_is_among(word, (const char *const[]){__VA_ARGS__, NULL})

static inline sd_text sd_text_from(sd_text text, size_t start)
{
    return (sd_text){text.data + start, text.size - start};
}

static inline bool sd_text_ends(sd_text text, const char *end)
{
    size_t size = strlen(end);
    return text.size >= size && sd_text_is(sd_text_from(text, text.size - size), end);
}

/* Where the character last stands; NULL if it does not. */
static inline const char *sd_text_last(sd_text text, char wanted)
{
    while (text.size > 0 && text.data[text.size - 1] != wanted)
        text.size--;
    return text.size > 0 ? text.data + text.size - 1 : NULL;
}

/* What follows a path's last slash. */
static inline const char *sd_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* False unless the text is only decimal digits, and their number fits. */
bool sd_text_to_number(sd_text text, uint64_t *number);

/* As Python's repr() does: with few digits that read back exactly, and never as an integer. */
enum { SD_DOUBLE_TEXT_SIZE = 40 };
void sd_spell_double(char text[SD_DOUBLE_TEXT_SIZE], double value);

/* Decodes the first character of non-empty text and returns its size, or 0 if it is invalid.
 * Surrogates pass, as they do in Python's pickles. */
size_t sd_utf8_decode(sd_text text, uint32_t *code);
size_t sd_utf8_encode(char bytes[4], uint32_t code);
bool sd_utf8_valid(sd_text text);

/* Writes a byte for each character of UTF-8 text, up to one that no byte stands for, and returns
 * how many. *text becomes the rest. bytes may be the text's own memory. */
size_t sd_utf8_to_latin1(char *bytes, sd_text *text);

/* How many bytes of printable ASCII the text starts with. Most keys are nothing else. */
size_t sd_text_plain_start(sd_text text);

typedef struct sd_line {
    char *data;
    size_t capacity;
    size_t used;
    size_t length; /* of all that was added; more than used once something did not fit */
} sd_line;

sd_line sd_line_start(char *buffer, size_t capacity);
void sd_line_add(sd_line *line, sd_text text);                            /* escapes it */
void sd_line_printf(sd_line *line, const char *format, ...) SD_PRINTF(2); /* short pieces only */

static inline bool sd_line_full(const sd_line *line)
{
    return line->length > line->used;
}

/* Ends a line that overflowed with "...". Returns its buffer. */
const char *sd_line_finish(sd_line *line);

/* Whether a key is name, alone or as its last dotted component. */
static inline bool sd_ends_in_component(sd_text key, const char *name)
{
    size_t size = strlen(name);
    return sd_text_ends(key, name) && (key.size == size || key.data[key.size - size - 1] == '.');
}

#endif
