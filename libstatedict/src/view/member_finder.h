/* Finds the members of one container by the keys of another, in linear time for all of them. */
#ifndef SD_VIEW_MEMBER_FINDER_H
#define SD_VIEW_MEMBER_FINDER_H

#include "checkpoint/checkpoint.h"

/* Start it as {container}, which may be NULL. */
typedef struct sd_member_finder {
    const sd_node *container;
    sd_map by_text;
    sd_map by_number;
    bool is_indexed;
} sd_member_finder;

/* Sets *index to that of the member with this string or integer as its key, or to SD_ABSENT. It is
 * tried at position first, and any other key, or NULL, goes by that alone. False if memory ran out.
 */
bool sd_find_member(size_t *index, sd_member_finder *finder, const sd_node *key, size_t position);

void sd_member_finder_free(sd_member_finder *finder);

#endif
