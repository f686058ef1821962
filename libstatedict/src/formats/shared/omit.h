/* How a writer names what its output lacks. */
#ifndef SD_FORMATS_SHARED_OMIT_H
#define SD_FORMATS_SHARED_OMIT_H

#include "formats/format.h"

/* Tells the caller, by a notice if it takes no omissions. */
void sd_saving_omit(const sd_saving *saving, const sd_omission *omission);

/* The same for an entry of the root, by the path that it had in the input. */
void sd_saving_omit_entry(const sd_saving *saving, const sd_node *key, const char *reason,
                          bool has_weights);

#endif
