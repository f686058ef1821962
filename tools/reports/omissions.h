/* The lists "left_out" and "not_checked". */
#ifndef SD_TOOLS_OMISSIONS_H
#define SD_TOOLS_OMISSIONS_H

#include "common/json.h"

/* {"path" or "file", "reason"} */
json_t *omission_as_json(const sd_omission *omission);

/* "'name' (reason)" */
const char *omission_text(const sd_omission *omission);

#endif
