/* Numbers, names and paths as text that is safe to print.
 *
 * Each result lives until 32 more have been made, so it suits the arguments of one printf. */
#ifndef SD_TOOLS_TEXT_H
#define SD_TOOLS_TEXT_H

#include "common/cli.h"

const char *formatted(const char *format, ...) PRINTF_LIKE(1);

/* A file's name or other raw text, with control characters escaped. */
const char *escaped(const char *text);
const char *escaped_bytes(const char *bytes, size_t size);

/* Printable text in at most width columns, with "..." in place of its middle if need be. */
const char *shortened(const char *text, size_t width);

/* The same, quoted if need be, for a command that the user can paste into a shell. */
const char *shell_word(const char *text);

const char *count_text(uint64_t count);                    /* "12,345" */
const char *counted(uint64_t count, const char *noun);     /* "1 key", "2 keys" */
const char *size_text(uint64_t bytes);                     /* "2.1 GB" */
const char *short_count_text(uint64_t count);              /* "12.3K" */
const char *shape_text(const sd_tensor *tensor);           /* "[3, 4]" */
const char *sizes_text(size_t rank, const int64_t *shape); /* the same */
const char *path_text(const sd_path *path);                /* "model/fc.weight"; "" for the root */
const char *key_text(const sd_value *key);                 /* a string without its quotes */
const char *value_text(const sd_value *value, size_t width);

/* The path, or "(top level)". */
const char *path_name(const sd_path *path);

/* " in 'PATH'", or "" for the root. */
const char *in_path(const sd_path *path);

#endif
