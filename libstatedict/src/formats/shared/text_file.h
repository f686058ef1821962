/* Text files that pass through shells and editors, which add a byte order mark or write UTF-16. */
#ifndef SD_FORMATS_SHARED_TEXT_FILE_H
#define SD_FORMATS_SHARED_TEXT_FILE_H

#include "base/text.h"
#include "io/source.h"

#include <jansson.h>

/* All of a source as UTF-8. The caller frees *memory, whatever the result. what names the text in
 * errors, such as "the listing". */
sd_status sd_read_text(char **memory, sd_text *text, const sd_source *source, const char *what,
                       sd_error *err);

/* The JSON object of a recipe or a configuration. */
sd_status sd_read_settings(json_t **out, const char *path, sd_error *err);
sd_status sd_parse_settings(json_t **out, sd_text text, const char *name, sd_error *err);

/* Whether the value is a whole number, which some programs write as 128.0. */
bool sd_json_integer(const json_t *value, int64_t *number);

#endif
