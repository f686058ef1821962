/* What sd-load shows of a checkpoint. */
#ifndef SD_TOOLS_REPORTS_LISTING_H
#define SD_TOOLS_REPORTS_LISTING_H

#include "common/cli.h"

typedef struct listing_report {
    const char *file;
    const sd_checkpoint *checkpoint;
    const sd_listing *listing;
    char *const *saved_devices; /* by entry, if the devices were mapped; else NULL */
} listing_report;

void print_listing(const listing_report *report);

/* Its parts that other reports share: the first line, and all that follows the entries. */
void print_listing_heading(const listing_report *report);
void print_listing_end(const listing_report *report);

const char *digest_text(const uint8_t *sha256);

/* These accept a NULL listing. */
uint64_t count_tensors(const sd_listing *listing);
bool has_nested_tensors(const sd_listing *listing); /* PyTorch 2.16 refuses them by default */
/* A device other than cpu and meta, or NULL. */
const char *other_device(const sd_listing *listing, bool cuda_counts);

/* The listing's entries, and then its other tensors. NULL past the end. */
const sd_entry *entry_or_other(const sd_listing *listing, size_t index);

#endif
