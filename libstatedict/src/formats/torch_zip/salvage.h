/* Finds the records of a zip checkpoint that may be damaged. */
#ifndef SD_FORMATS_TORCH_ZIP_SALVAGE_H
#define SD_FORMATS_TORCH_ZIP_SALVAGE_H

#include "formats/shared/salvage.h"
#include "formats/torch_zip/records.h"

/* sd_records_open() for a checkpoint that has a salvage. */
sd_status sd_records_salvage(sd_records *records, const sd_checkpoint *checkpoint,
                             sd_source *source, sd_error *err);

/* Replaces records->zip by what a walk through the file finds. With trusted, the directory in it is
 * known to belong to the pickle that it lists. */
sd_status sd_records_rebuild(sd_records *records, const sd_checkpoint *checkpoint, bool trusted,
                             sd_error *err);

#endif
