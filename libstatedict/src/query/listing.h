/* A listing's parts. */
#ifndef SD_QUERY_LISTING_H
#define SD_QUERY_LISTING_H

#include "view/containers.h"

#include <statedict/listing.h>

typedef struct sd_totals {
    sd_total groups[64];
    size_t count;
} sd_totals;

struct sd_listing {
    sd_containers containers;
    SD_VECTOR(sd_entry) entries;
    uint8_t (*digests)[SD_SHA256_SIZE]; /* by entry; NULL before sd_listing_hash() */
    sd_totals totals[SD_BY_LAYOUT + 1];
};

/* Works out the totals, and numbers the shared storages. False if memory ran out. */
bool sd_listing_add_up(sd_listing *listing);

#endif
