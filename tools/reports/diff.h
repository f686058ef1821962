/* What sd-diff says of two checkpoints. */
#ifndef SD_TOOLS_REPORTS_DIFF_H
#define SD_TOOLS_REPORTS_DIFF_H

#include "common/cli.h"

/* The verdict in plain words. not_checked counts the parts of the inputs that it does not cover. */
const char *diff_verdict_text(const sd_diff *diff, size_t not_checked);

/* Warns if data failed its checksum, which --quiet or the limit might hide. */
void warn_of_damaged_sides(const sd_diff *diff, const char *name_a, const char *name_b);

/* The verdict, the two names, and up to limit differences; 0 means all. */
void print_diff(const sd_diff *diff, const char *name_a, const char *name_b, uint64_t limit,
                size_t not_checked);

/* The end of that report: how far each layer has moved, and what has not. */
void print_diff_layers(const sd_diff *diff, uint64_t limit);

/* The fields of the JSON document. */
void diff_as_json(const sd_diff *diff, size_t not_checked);

/* "value", "missing" and so on. */
const char *difference_kind_name(sd_difference_kind kind);

/* The position in a tensor of a row-major index. */
void position_of(int64_t position[SD_MAX_RANK], const sd_tensor *tensor, uint64_t index);

#endif
