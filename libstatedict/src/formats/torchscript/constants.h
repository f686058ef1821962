/* What a TorchScript archive holds besides its module. */
#ifndef SD_FORMATS_TORCHSCRIPT_CONSTANTS_H
#define SD_FORMATS_TORCHSCRIPT_CONSTANTS_H

#include "formats/format.h"
#include "formats/torch_zip/records.h"

/* Makes a dict of the constants under the names that the code has for them: "CONSTANTS.c0" and so
 * on. They wait for sd_recognize(). */
sd_status sd_read_script_constants(sd_node **out, sd_checkpoint *checkpoint, sd_records *records,
                                   sd_error *err);

bool sd_is_script_constant(const sd_node *key);

/* Names the code, and any record that nothing has read, as unread. */
sd_status sd_note_script_records(sd_checkpoint *checkpoint, const sd_records *records,
                                 sd_error *err);

#endif
