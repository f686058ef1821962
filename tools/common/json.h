/* The one JSON document on stdout: an object that is written field by field, so that a long list
 * never has to fit in memory. The writers take over the values that they are given. */
#ifndef SD_TOOLS_JSON_H
#define SD_TOOLS_JSON_H

#include "common/cli.h"

#include <jansson.h>

void json_field(const char *name, json_t *value);

/* Starts a field that is a list, with an item to a line. The next field ends it. */
void json_list(const char *name);
void json_item(json_t *value);

/* Between these two, fields go into an object that is an item of the current list. */
void json_open_item(void);
void json_close_item(void);

void json_finish(void);
bool json_started(void);

/* The whole document, in place of the calls above. */
sd_status json_listing(const sd_listing *listing, sd_listing_write_options options, sd_error *err);

/* Add to an object or array that is being built. */
void json_set(json_t *object, const char *name, json_t *value);
void json_append(json_t *array, json_t *value);

/* Text that is not UTF-8 gets escapes such as \xff. NULL gives null. */
json_t *json_text(const char *text);

/* null for NaN and infinity, which JSON lacks. */
json_t *json_number(double number);
json_t *json_count(uint64_t count);

/* As sd_value_json(). */
json_t *json_value(const sd_value *value);

/* An array of keys and indexes. */
json_t *json_path(const sd_path *path);
json_t *json_sizes(size_t rank, const int64_t *shape);
json_t *json_shape(const sd_tensor *tensor);

#endif
