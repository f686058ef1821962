/* The files that a save wrote. */
#ifndef SD_TOOLS_REPORTS_WRITTEN_H
#define SD_TOOLS_REPORTS_WRITTEN_H

#include "common/cli.h"

/* Any index is the last of the files. */
void print_written(const cli_list *files, sd_format format, const char *output);
void print_copied(const cli_list *files, const char *folder);
void json_names(const char *field, const cli_list *files);

#endif
