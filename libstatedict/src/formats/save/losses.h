/* The one check, before every save, of what the input held against what the output will hold. */
#ifndef SD_FORMATS_SAVE_LOSSES_H
#define SD_FORMATS_SAVE_LOSSES_H

#include "formats/format.h"

/* Refuses a save that would lose a weight without consent, and names all else that it leaves out.
 * The saving's path and format must be final. */
sd_status sd_check_losses(const sd_saving *saving, sd_error *err);

#endif
