/* The command that makes a diagnosed file into one that plain torch.load opens. */
#ifndef SD_TOOLS_REPORTS_REMEDY_H
#define SD_TOOLS_REPORTS_REMEDY_H

#include "common/cli.h"

/* The texts are safe to print. There is no command if none is needed or none would work. */
typedef struct remedy {
    char *purpose;     /* NULL if there is nothing to do */
    cli_list commands; /* several if each writes a part of the weights */
} remedy;

remedy find_remedy(const sd_diagnosis *diagnosis, const char *file);
void remedy_free(remedy *fix);

size_t count_unmet(const sd_diagnosis *diagnosis, sd_requirement_kind kind);

#endif
