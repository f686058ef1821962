/* What sd-load --into and sd-rename --like share: the target, and trying a reading out. */
#ifndef SD_TOOLS_FITTING_H
#define SD_TOOLS_FITTING_H

#include "common/cli.h"

/* What target_options say. */
extern const char *target_selection;
extern const cli_option target_options[];

/* With what sd-rename's --by-order says. */
extern sd_readings_options reading_options;

sd_status open_needs(sd_needs **out, const char *target, sd_error *err);

bool has_drops(const sd_rules *reading);

/* How the checkpoint would fit after the rules, which are tried on a copy. If keys would stay
 * missing, the fit is that before any are dropped, so that it still tells of wrong shapes. */
sd_status try_reading(sd_fit **out, const sd_checkpoint *checkpoint, const char *selection,
                      const sd_needs *needs, const sd_rules *rules, sd_error *err);

/* Fails if the readings have an obstacle. */
sd_status refuse_obstacle(const sd_readings *readings, const char *input, sd_error *err);

sd_status refuse_unlike(sd_error *err, const char *input);

#endif
