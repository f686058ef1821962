/* Colour and layout. Output that goes to a file or pipe has no colour and is never rewrapped. */
#ifndef SD_TOOLS_TERMINAL_H
#define SD_TOOLS_TERMINAL_H

#include "os/os.h"

#include <stdbool.h>
#include <stdio.h>

typedef enum style { PLAIN, BOLD, DIM, RED, GREEN, YELLOW } style;

/* The escape sequence that starts a style on this stream, or "". PLAIN ends it. */
const char *paint(FILE *stream, style wanted);

/* The columns that printable UTF-8 takes. */
size_t display_width(const char *text);

/* Prints text on stdout, then spaces up to width columns. */
void print_padded(const char *text, size_t width);

/* Prints text and a newline, starting at a given column and breaking lines between words. */
void print_wrapped(FILE *stream, const char *text, size_t column, size_t indent, size_t width);

/* print_wrapped() at the terminal's width; on other streams, one line. */
void print_paragraph(FILE *stream, const char *text, size_t column, size_t indent);

#endif
