/* The shell patterns that leave members out of a comparison. */
#ifndef SD_COMPARE_IGNORE_H
#define SD_COMPARE_IGNORE_H

#include "view/path.h"

/* Whether a pattern matches the path, its key, or that key without its wrappers. */
sd_status sd_is_ignored(bool *ignored, const char *const *patterns, size_t count,
                        const sd_path *path, sd_error *err);

#endif
