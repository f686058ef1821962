/* Makes _metadata follow keys that rules renamed. A rule is written for keys, and may not match a
 * module's path at all, so the keys below a module have the last word on where it went. */
#ifndef SD_EDIT_KEYS_METADATA_H
#define SD_EDIT_KEYS_METADATA_H

#include "edit/keys/rekey.h"

/* new_names has one for each entry of dict; NULL data where it is dropped or is no string.
 * rules makes the replacements alone. */
sd_status sd_rename_metadata(sd_edit *edit, sd_node *dict, const sd_path *path,
                             const sd_text *new_names, const sd_renamer *rules, sd_error *err);

#endif
