/* --help, from the tables that the parser uses. */
#ifndef SD_TOOLS_HELP_H
#define SD_TOOLS_HELP_H

#include "common/cli.h"

/* options ends with NULL. */
void print_help(const cli_tool *tool, const cli_option *const *options);

#endif
