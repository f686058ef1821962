/* What sd-load shows of a checkpoint. */
#ifndef SD_TOOLS_REPORTS_LISTING_H
#define SD_TOOLS_REPORTS_LISTING_H

#include "common/overview.h"

typedef struct listing_report {
    const char *file;
    sd_format format;
    const sd_listing *listing;
    const overview *totals;
    char *const *saved_devices; /* by entry, if the devices were mapped; else NULL */
    bool hashed;
    const char *wrapping; /* may be NULL */
} listing_report;

void print_listing(const listing_report *report);

/* The fields of the JSON document. */
void listing_as_json(const listing_report *report);

/* By entry: a number from 1 for each storage that several tensors use, or 0. The caller frees it.
 */
size_t *find_shared_storages(const sd_listing *listing, size_t *group_count);

/* 64 digits, lent until the next call. */
const char *digest_text(const uint8_t *sha256);

#endif
