/* A hash table from byte strings to numbers. A zeroed one is empty. Keys are lent, not copied. */
#ifndef SD_BASE_MAP_H
#define SD_BASE_MAP_H

#include "base/text.h"

#define SD_ABSENT SIZE_MAX

typedef struct sd_map_entry {
    sd_text key;
    size_t value;
} sd_map_entry;

typedef struct sd_map {
    sd_map_entry *entries; /* in the order of insertion, until one is removed */
    size_t count;
    struct sd_map_slot *slots; /* small, so that a search seldom leaves the CPU's cache */
    size_t capacity;           /* of slots */
    uint64_t secret[2];
} sd_map;

/* NULL and SD_ABSENT if there is no such key. */
const sd_map_entry *sd_map_find(const sd_map *map, sd_text key);
size_t sd_map_get(const sd_map *map, sd_text key);

/* For keys that are mostly asked for in the order of insertion: tries the entry at that index
 * first, which spares the search. */
const sd_map_entry *sd_map_find_from(const sd_map *map, sd_text key, size_t index);

/* Adds key with the given value unless it is there, and points at the value that it has, until
 * the next insertion. NULL if memory ran out. */
size_t *sd_map_put(sd_map *map, sd_text key, size_t value);

/* In a large table, waiting for the key's slot takes longer than all else. A loop hides that wait
 * by announcing the key of SD_MAP_LOOKAHEAD turns later. */
enum { SD_MAP_LOOKAHEAD = 8 };
void sd_map_expect(const sd_map *map, sd_text key);

/* Makes room for count keys in all. False if memory ran out. */
bool sd_map_reserve(sd_map *map, size_t count);

void sd_map_remove(sd_map *map, sd_text key);
void sd_map_clear(sd_map *map); /* keeps its room */
void sd_map_free(sd_map *map);

#endif
