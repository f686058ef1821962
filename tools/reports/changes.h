/* Reports of what edits did. */
#ifndef SD_TOOLS_REPORTS_CHANGES_H
#define SD_TOOLS_REPORTS_CHANGES_H

#include "common/cli.h"

/* A line for each dict, or with in_full for each key. */
void print_changes(const sd_changes *changes, bool in_full);

/* On stderr: what the user may not have expected. */
void warn_of_changes(const sd_changes *changes, const char *file);

/* The field "changes". */
void changes_as_json(const sd_changes *changes);

#endif
