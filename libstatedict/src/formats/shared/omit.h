/* How a writer names what its output lacks. */
#ifndef SD_FORMATS_SHARED_OMIT_H
#define SD_FORMATS_SHARED_OMIT_H

#include "formats/format.h"

/* Tells the caller, by a notice if it takes no omissions. */
void sd_saving_omit(const sd_saving *saving, const sd_omission *omission);

#endif
