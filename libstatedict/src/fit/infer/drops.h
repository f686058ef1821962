/* Completes a list of replacements with globs that drop what the model could not load. */
#ifndef SD_FIT_INFER_DROPS_H
#define SD_FIT_INFER_DROPS_H

#include "fit/needs.h"

/* *useful becomes false if no key would load, or if weights would be lost in flat parameters. */
sd_status sd_add_drops(sd_rules *rules, bool *useful, const sd_needs *values, const sd_needs *needs,
                       sd_error *err);

#endif
