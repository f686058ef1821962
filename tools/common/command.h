/* The commands that tools suggest. Each repeats the options that the user gave, from the parser's
 * own record, so that it reads and writes as this run would. */
#ifndef SD_TOOLS_COMMAND_H
#define SD_TOOLS_COMMAND_H

#include "common/cli.h"

/* A zeroed one is empty. The caller frees text. */
typedef struct command {
    char *text;
    size_t size;
} command;

/* Adds the tool, its input, the selection unless that is NULL, the member and the limits. */
void command_start(command *line, const char *tool, const char *input, const char *selection);

/* Adds the options of a table that were given, as they were given. */
void command_repeat(command *line, const cli_option *table);

void command_add(command *line, const char *word);
void command_add_file(command *line, const char *path);
void command_join(command *line, const command *rest);

/* Free names for a result, lent as text.h's are. The first is like "model.TAG.pt", in the current
 * folder. The second keeps the input's ending, and lies beside it if that can be written. */
const char *free_name_here(const char *input, const char *tag);
const char *free_name_beside(const char *input, const char *tag);

#endif
