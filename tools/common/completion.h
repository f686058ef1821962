/* Scripts that complete a tool's options in a shell, from the tables that the parser uses. */
#ifndef SD_TOOLS_COMPLETION_H
#define SD_TOOLS_COMPLETION_H

#include "common/cli.h"

/* options ends with NULL. False if the shell is neither bash nor zsh. */
bool print_completion(const char *shell, const cli_tool *tool, const cli_option *const *options);

#endif
