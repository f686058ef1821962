/* Keys and plain values as a listing's JSON has them. */
#ifndef SD_FORMATS_LISTING_KEYS_H
#define SD_FORMATS_LISTING_KEYS_H

#include "checkpoint/roles.h"

/* Sets *out, which belongs to no graph, to the value itself if JSON can hold it, and otherwise to a
 * string that describes it. New text lives in arena. False if memory ran out. */
bool sd_listed_value(sd_node *out, sd_arena *arena, const sd_node *value);

/* The same as a node of the graph. NULL if memory ran out. */
sd_node *sd_make_listed_key(sd_graph *graph, const sd_node *key);

#endif
