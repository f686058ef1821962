/* What saving under a name and saving in place share. */
#ifndef SD_FORMATS_SAVE_SAVE_H
#define SD_FORMATS_SAVE_SAVE_H

#include "formats/save/inputs.h"

/* Writes the file, or the shards and their index. The saving's path and format are final, and its
 * losses are checked. */
sd_status sd_save_files(sd_saving *saving, const sd_inputs *inputs, sd_error *err);

#endif
