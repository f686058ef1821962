/* Completes a list of replacements with globs that drop what the model could not load. */
#ifndef SD_FIT_RULES_DROPS_H
#define SD_FIT_RULES_DROPS_H

#include "fit/needs.h"

/* kept is by slot. */
sd_status sd_add_drops(sd_rules *rules, const sd_needs *values, const bool *kept, sd_error *err);

#endif
