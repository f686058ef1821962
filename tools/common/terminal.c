#include "common/terminal.h"

#include <locale.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

const char *paint(FILE *stream, style wanted)
{
    static const char *const sequences[] = {
        [PLAIN] = "\033[0m",  [BOLD] = "\033[1m",     [DIM] = "\033[2m",
        [RED] = "\033[1;31m", [GREEN] = "\033[1;32m", [YELLOW] = "\033[1;33m"};
    if (!is_terminal(stream))
        return "";
    const char *no_colour = getenv("NO_COLOR");
    return no_colour && no_colour[0] ? "" : sequences[wanted];
}

/* We print UTF-8 whatever the user's locale, so widths come from a locale of our own. */
static size_t wide_text_width(const char *text)
{
    static locale_t utf8;
    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t previous = uselocale(utf8);
    size_t width = 0;
    for (size_t left = strlen(text); left > 0;) {
        wchar_t character;
        size_t size = mbrtowc(&character, text, left, &(mbstate_t){0});
        int columns = size <= left ? wcwidth(character) : 1;
        size = size <= left ? size : 1;
        width += columns < 0 ? 1 : (size_t)columns;
        text += size;
        left -= size;
    }
    uselocale(previous);
    return width;
}

size_t display_width(const char *text)
{
    size_t ascii = 0;
    while (text[ascii] && (unsigned char)text[ascii] < 0x80)
        ascii++;
    return ascii + (text[ascii] ? wide_text_width(text + ascii) : 0);
}

void print_padded(const char *text, size_t width)
{
    fputs(text, stdout);
    for (size_t used = display_width(text); used < width; used++)
        putchar(' ');
}

void print_wrapped(FILE *stream, const char *text, size_t column, size_t indent, size_t width)
{
    for (bool first = true; *text; first = false) {
        size_t gap = strspn(text, " ");
        size_t size = gap + strcspn(text + gap, " ");
        if (!first && column + size > width) {
            fprintf(stream, "\n%*s", (int)indent, "");
            column = indent;
            text += gap;
            size -= gap;
        }
        fwrite(text, 1, size, stream);
        column += size;
        text += size;
    }
    fputc('\n', stream);
}

void print_paragraph(FILE *stream, const char *text, size_t column, size_t indent)
{
    print_wrapped(stream, text, column, indent,
                  is_terminal(stream) ? terminal_width(stream) : SIZE_MAX);
}

static size_t character_size(const char *text)
{
    size_t size = 1;
    while (size < 4 && (text[size] & 0xC0) == 0x80)
        size++;
    return size;
}

/* How many bytes of text go into a line with so many free columns. */
static size_t line_size(const char *text, size_t room)
{
    size_t size = 0;
    size_t after_word = 0;
    size_t after_part = 0;
    for (size_t used = 0; text[size]; size += character_size(text + size)) {
        char character[5] = "";
        used += display_width(memcpy(character, text + size, character_size(text + size)));
        after_word = text[size] == ' ' ? size : after_word;
        if (used > room && size > 0)
            return after_word ? after_word : after_part ? after_part : size;
        after_part = strchr("./", text[size]) ? size + 1 : after_part;
    }
    return size;
}

size_t print_fitted(const char *text, size_t column, size_t indent)
{
    size_t width = terminal_width(stdout);
    for (;;) {
        size_t size = line_size(text, width > column ? width - column : 0);
        fwrite(text, 1, size, stdout);
        if (!text[size])
            return column + display_width(text);
        text += size + (text[size] == ' ');
        printf("\n%*s", (int)indent, "");
        column = indent;
    }
}
