/* Colour and layout. Output that goes to a file or pipe has no colour, and 80 columns. */
#ifndef SD_TOOLS_TERMINAL_H
#define SD_TOOLS_TERMINAL_H

#include "os/os.h"

#include <stdbool.h>
#include <stdio.h>

typedef enum style { PLAIN, BOLD, DIM, RED, GREEN, YELLOW } style;

/* The escape sequence that starts a style on this stream, or "". PLAIN ends it. */
const char *paint(FILE *stream, style wanted);

static inline size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* The columns that printable UTF-8 takes. */
size_t display_width(const char *text);

/* Prints text on stdout, then spaces up to width columns. */
void print_padded(const char *text, size_t width);

/* Prints text and a newline, starting at a given column and breaking lines between words. */
void print_wrapped(FILE *stream, const char *text, size_t column, size_t indent, size_t width);

/* Prints text on stdout in lines of the terminal's width, and leaves the last one open. A line ends
 * after a space, or within a long key after a dot or a slash. Returns the column that it reached.
 */
size_t print_fitted(const char *text, size_t column, size_t indent);

/* print_wrapped() at the terminal's width; on other streams, one line. */
void print_paragraph(FILE *stream, const char *text, size_t column, size_t indent);

#endif
