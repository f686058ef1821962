/* torch.load's map_location: one device for all, or pairs. */
#ifndef SD_EDIT_DATA_DEVICE_MAP_H
#define SD_EDIT_DATA_DEVICE_MAP_H

#include "base/memory.h"

typedef struct sd_device_pair {
    sd_text from; /* NULL data matches every tag */
    sd_text to;
    bool used;
} sd_device_pair;

typedef struct sd_device_map {
    sd_device_pair *pairs;
    size_t count;
} sd_device_map;

/* Reads "cpu" or "cuda:1=cuda:0,mps=cpu". The map and its texts live in arena. */
sd_status sd_device_map_parse(sd_device_map *map, sd_arena *arena, const char *spec, sd_error *err);

/* The device that a tag goes to, which may be the tag itself. */
sd_text sd_device_map_apply(sd_device_map *map, sd_text tag);

#endif
