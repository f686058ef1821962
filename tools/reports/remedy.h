/* The command that makes a diagnosed file into one that plain torch.load opens. */
#ifndef SD_TOOLS_REPORTS_REMEDY_H
#define SD_TOOLS_REPORTS_REMEDY_H

#include "common/cli.h"

/* Both texts are safe to print. command is NULL if none is needed or none would work; otherwise the
 * caller frees it. */
typedef struct remedy {
    const char *purpose;
    char *command;
} remedy;

remedy find_remedy(const sd_diagnosis *diagnosis, const char *file);

/* How many requirements of a kind torch.load's defaults do not meet. */
size_t count_unmet(const sd_diagnosis *diagnosis, sd_requirement_kind kind);

#endif
