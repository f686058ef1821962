/* What sd-verify says of one file. */
#ifndef SD_TOOLS_REPORTS_VERDICT_H
#define SD_TOOLS_REPORTS_VERDICT_H

#include "reports/diagnosis.h"

/* not_checked counts the parts of the input that the verdict does not cover. */
void print_verdict(const sd_diagnosis *diagnosis, const char *file, bool finite,
                   size_t not_checked);

/* One line on stderr if the file is not sound, for --quiet. */
void warn_of_verdict(const sd_diagnosis *diagnosis, const char *file);

json_t *verdict_as_json(const sd_diagnosis *diagnosis, const char *file);

#endif
