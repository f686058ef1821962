/* Checkpoints that were packed for the journey: in gzip, or as a file in a zip or tar archive. */
#ifndef SD_FORMATS_OPEN_UNWRAP_H
#define SD_FORMATS_OPEN_UNWRAP_H

#include "formats/format.h"

/* Replaces the checkpoint's source by what it holds, layer by layer, and notes the outermost. */
sd_status sd_unwrap(sd_checkpoint *checkpoint, sd_error *err);

/* Whether a file that starts so is in one of our formats, or in another layer of wrapping. */
bool sd_may_be_checkpoint(sd_text head, uint64_t size);

bool sd_is_gzip(sd_text head);
sd_status sd_gunzip(sd_source **out, const sd_checkpoint *checkpoint, const sd_source *source,
                    sd_error *err);

#endif
