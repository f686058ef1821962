#include "base/text.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool sd_text_to_number(sd_text text, uint64_t *number)
{
    uint64_t value = 0;
    for (size_t i = 0; i < text.size; i++) {
        unsigned digit = (unsigned)(text.data[i] - '0');
        if (digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, digit, &value))
            return false;
    }
    *number = value;
    return text.size > 0;
}

size_t sd_utf8_decode(sd_text text, uint32_t *code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text.data;
    *code = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    size_t size = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    if (bytes[0] < 0xC0 || bytes[0] > 0xF4 || size > text.size)
        return 0;
    *code &= 0xFFU >> (size + 1);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3FU);
    }
    return *code >= least[size] && *code <= 0x10FFFF ? size : 0;
}

bool sd_word_is_among(sd_text word, const char *const *words)
{
    while (*words &&
           (word.size != strlen(*words) || strncasecmp(word.data, *words, word.size) != 0))
        words++;
    return *words != NULL;
}

size_t sd_utf8_to_latin1(char *bytes, sd_text *text)
{
    const uint8_t *from = (const uint8_t *)text->data;
    size_t size = 0;
    size_t i = 0;
    unsigned lead = 0;
    /* Without branches on the data, half of which take two bytes in no order. */
    for (size_t end = text->size; i < end; i++) {
        unsigned byte = from[i];
        unsigned is_lead = byte >= 0xC0;
        if ((is_lead & ((byte | 1) != 0xC3)) | (((byte & 0xC0) == 0x80) ^ (lead != 0)))
            break;
        bytes[size] = (char)(byte | lead << 6);
        size += !is_lead;
        lead = byte & -is_lead;
    }
    *text = sd_text_from(*text, i - (lead != 0));
    return size;
}

size_t sd_utf8_encode(char bytes[4], uint32_t code)
{
    static const unsigned char lead[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, code >>= 6)
        bytes[i] = (char)(0x80 | (code & 0x3F));
    bytes[0] = (char)(lead[size] | code);
    return size;
}

/* A byte's top bit ends up set if it is above '~', in the sum, or below ' ' or 0xFF, in the
 * difference. Only such a byte carries into its neighbour. */
static bool are_eight_plain(const char *bytes)
{
    const uint64_t each = 0x0101010101010101;
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return (((word + each) | (word - ' ' * each)) & 0x80 * each) == 0;
}

size_t sd_text_plain_start(sd_text text)
{
    size_t size = 0;
    while (size + 8 <= text.size && are_eight_plain(text.data + size))
        size += 8;
    if (size > 0 && size + 8 > text.size && are_eight_plain(text.data + text.size - 8))
        return text.size;
    while (size < text.size && text.data[size] >= ' ' && text.data[size] <= '~')
        size++;
    return size;
}

bool sd_utf8_valid(sd_text text)
{
    while (text.size > 0) {
        uint32_t code;
        size_t size = sd_text_plain_start(text);
        if (size == 0)
            size = sd_utf8_decode(text, &code);
        if (size == 0)
            return false;
        text = sd_text_from(text, size);
    }
    return true;
}

sd_line sd_line_start(char *buffer, size_t capacity)
{
    if (capacity > 0)
        buffer[0] = '\0';
    return (sd_line){.data = buffer, .capacity = capacity};
}

/* A piece goes in whole or not at all, so that no character or escape is ever split. */
static void add_piece(sd_line *line, const char *piece, size_t size)
{
    if (!sd_line_full(line) && size < line->capacity - line->used) {
        memcpy(line->data + line->used, piece, size);
        line->used += size;
        line->data[line->used] = '\0';
    }
    line->length += size;
}

void sd_line_printf(sd_line *line, const char *format, ...)
{
    char piece[128];
    va_list args;
    va_start(args, format);
    vsnprintf(piece, sizeof piece, format, args);
    va_end(args);
    add_piece(line, piece, strlen(piece));
}

/* Controls, surrogates, and what reorders a line, breaks it or hides in it. */
static bool is_unprintable(uint32_t code)
{
    return code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0x61C || code == 0x200B ||
           code == 0x200E || code == 0x200F || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069) || (code >= 0xD800 && code < 0xE000) ||
           code == 0xFEFF;
}

/* Unlike a piece, plain text may be cut anywhere. Returns what follows it. */
static sd_text add_plain_start(sd_line *line, sd_text text)
{
    size_t size = sd_text_plain_start(text);
    size_t room = line->capacity > line->used ? line->capacity - line->used - 1 : 0;
    size_t fitting = size < room ? size : room;
    if (fitting > 0)
        add_piece(line, text.data, fitting);
    line->length += size - fitting;
    return size > 0 ? sd_text_from(text, size) : text;
}

void sd_line_add(sd_line *line, sd_text text)
{
    while ((text = add_plain_start(line, text)).size > 0) {
        uint32_t code;
        size_t size = sd_utf8_decode(text, &code);
        if (size == 0)
            sd_line_printf(line, "\\x%02x", (unsigned char)text.data[0]);
        else if (!is_unprintable(code))
            add_piece(line, text.data, size);
        else if (code == '\n' || code == '\r' || code == '\t')
            add_piece(line, code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t", 2);
        else if (code < 0x80)
            sd_line_printf(line, "\\x%02x", code);
        else
            sd_line_printf(line, "\\u%04x", code);
        text = sd_text_from(text, size ? size : 1);
    }
}

const char *sd_line_finish(sd_line *line)
{
    if (!sd_line_full(line) || line->capacity < sizeof "...")
        return line->data;
    size_t end = line->capacity - sizeof "...";
    if (end > line->used)
        end = line->used;
    while (end > 0 && ((unsigned char)line->data[end] & 0xC0) == 0x80)
        end--;
    memcpy(line->data + end, "...", sizeof "...");
    return line->data;
}

size_t sd_text_escape(char *buffer, size_t capacity, const char *text, size_t size)
{
    sd_line line = sd_line_start(buffer, capacity);
    sd_line_add(&line, (sd_text){text, size});
    return line.length;
}

void sd_spell_double(char text[SD_DOUBLE_TEXT_SIZE], double value)
{
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, SD_DOUBLE_TEXT_SIZE, "%.*g", digits, isnan(value) ? NAN : value);
        if (strtod(text, NULL) == value)
            break;
    }
    if (!text[strspn(text, "-0123456789")])
        memcpy(text + strlen(text), ".0", sizeof ".0");
}
