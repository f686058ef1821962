/* The JSON of safetensors headers and shard indexes. */
#ifndef SD_FORMATS_SHARED_JSON_H
#define SD_FORMATS_SHARED_JSON_H

#include "checkpoint/checkpoint.h"

#include <jansson.h>

/* Parses the object in a range of source. what names it in errors, such as "its header". */
sd_status sd_json_read(json_t **out, const sd_checkpoint *checkpoint, const sd_source *source,
                       uint64_t offset, uint64_t size, const char *what, sd_error *err);

/* Appends a value's text, with the flags of json_dumps(). A NULL value fails the buffer. */
void sd_json_write(sd_buffer *out, const json_t *value, size_t flags);

/* The first byte of text that is not JSON's white space, and all after it. */
sd_text sd_json_skip_space(sd_text text);

/* Whether text can be the name of a member: UTF-8 without NUL or surrogates. */
bool sd_json_can_hold(sd_text text);

/* An object as notes (see sd_checkpoint.notes). NULL if memory ran out. */
sd_node *sd_notes_from_json(sd_graph *graph, json_t *object);

/* Adds the notes that object lacks: all of them, or only the strings. notes may be NULL. False if
 * memory ran out. */
bool sd_notes_to_json(json_t *object, const sd_node *notes, bool only_strings);

/* The strings among the notes of a checkpoint and its shards, as a new object. Of two with one name
 * the first counts. NULL if memory ran out. */
json_t *sd_joined_notes(const sd_checkpoint *checkpoint);

#endif
