/* A listing's parts. */
#ifndef SD_QUERY_LISTING_H
#define SD_QUERY_LISTING_H

#include "query/stats.h"
#include "view/model.h"

#include <statedict/listing.h>

typedef struct sd_totals {
    sd_total groups[64];
    size_t count;
} sd_totals;

typedef struct sd_other_entry {
    sd_entry entry;
    size_t shown_steps; /* of its path; the next leads to a hidden member */
} sd_other_entry;

struct sd_listing {
    sd_containers containers;
    SD_VECTOR(sd_entry) entries;
    SD_VECTOR(sd_other_entry) others;
    uint8_t (*digests)[SD_SHA256_SIZE]; /* by sd_any_entry(); NULL before sd_listing_hash() */
    sd_measured *measured;              /* the same, for sd_listing_measure() */
    sd_totals totals[SD_BY_LAYOUT + 1];
    bool has_only_totals;
};

/* The entries and then the others. NULL past the end. */
static inline sd_entry *sd_any_entry(const sd_listing *listing, size_t index)
{
    if (index < listing->entries.count)
        return &listing->entries.items[index];
    index -= listing->entries.count;
    return index < listing->others.count ? &listing->others.items[index].entry : NULL;
}

/* Counts a tensor's entry in the totals. */
void sd_listing_add_up(sd_listing *listing, const sd_entry *entry);

/* False if memory ran out. */
bool sd_number_shared_storages(sd_listing *listing);

#endif
