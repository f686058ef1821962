/* Zip checkpoints whose line ends were converted; see io/line_ends.h. */
#ifndef SD_FORMATS_TORCH_ZIP_LINE_ENDS_H
#define SD_FORMATS_TORCH_ZIP_LINE_ENDS_H

#include "formats/shared/salvage.h"
#include "formats/torch_zip/records.h"

/* For a zip whose directory did not open with this status. Puts that cause in err if it is the true
 * one. */
sd_status sd_blame_line_ends(sd_source *source, sd_status status, sd_error *err);

/* For the same in a salvage. If that is the cause, it sets records->restored, and fills
 * records->zip with the records as they were saved, or as lost. */
sd_status sd_restore_line_ends(sd_records *records, const sd_checkpoint *checkpoint,
                               sd_source *source, sd_error *err);

#endif
