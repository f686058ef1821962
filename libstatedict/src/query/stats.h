/* The statistics of many tensors, on all threads. */
#ifndef SD_QUERY_STATS_H
#define SD_QUERY_STATS_H

#include "view/path.h"

#include <statedict/stats.h>

typedef struct sd_measured {
    const sd_tensor *tensor; /* NULL to skip it; otherwise it has numbers */
    const sd_path *path;
    sd_stats stats;
} sd_measured;

sd_status sd_measure(sd_measured *items, size_t count, const sd_work_options *options,
                     sd_error *err);

#endif
