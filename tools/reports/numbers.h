/* What sd-load shows with --stats, --values and --tree. */
#ifndef SD_TOOLS_REPORTS_NUMBERS_H
#define SD_TOOLS_REPORTS_NUMBERS_H

#include "reports/listing.h"

/* It does not name the file, so that git can compare the reports of two versions. */
void print_stats(const listing_report *report);

sd_status print_values(const listing_report *report, bool full, sd_error *err);

/* depth is 0 for all levels. */
sd_status print_tree(const listing_report *report, size_t depth, sd_error *err);

#endif
