/* Totals over a listing. */
#ifndef SD_TOOLS_OVERVIEW_H
#define SD_TOOLS_OVERVIEW_H

#include "common/cli.h"

typedef struct group_total {
    const char *name; /* raw text, lent by the checkpoint */
    uint64_t tensors;
    uint64_t elements;
    uint64_t bytes;
} group_total;

/* In the order of first use. Past the room here, the last one stands for all the rest. */
typedef struct group_totals {
    group_total items[64];
    size_t count;
} group_totals;

typedef struct overview {
    group_total all;
    group_totals dtypes;
    group_totals devices;
    group_totals wrappers; /* the first in each key */
    bool has_nested;       /* PyTorch 2.16 refuses such tensors by default */
} overview;

void overview_of(overview *out, const sd_listing *listing);

/* Leaves *out as it is if the selection cannot be listed. */
void overview_of_checkpoint(overview *out, const sd_checkpoint *checkpoint, const char *selection);

/* A device that a plain CPU machine lacks, or NULL. */
const char *overview_accelerator(const overview *totals);

#endif
