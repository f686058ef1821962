/* What sd-load --into and sd-rename --like share: the target, and trying a reading out. */
#ifndef SD_TOOLS_FITTING_H
#define SD_TOOLS_FITTING_H

#include "common/cli.h"

/* What target_options say. */
extern const char *target_selection;
extern const cli_option target_options[];

sd_status open_needs(sd_needs **out, const char *target, sd_error *err);

/* How the checkpoint would fit after the rules, which are tried on a copy. If keys would stay
 * missing, the fit is that before any are dropped, so that it still tells of wrong shapes. */
sd_status try_reading(sd_fit **out, const sd_checkpoint *checkpoint, const sd_needs *needs,
                      const sd_rules *rules, sd_error *err);

/* A shell command that is put together word by word. The caller frees text. */
typedef struct command {
    char *text;
    size_t size;
} command;

void command_add(command *line, const char *word);
void command_add_file(command *line, const char *path);
void command_join(command *line, const command *rest);
void command_add_rules(command *line, const sd_rules *rules);

/* The tool, the input, and the options that it was read with. */
void command_start(command *line, const char *tool, const char *input);

/* A name for the fixed file that is free, beside the input if that can be written. The caller
 * frees it. */
char *name_for_fixed(const char *input);

/* Whether a command could read the file again, as it cannot a pipe. */
bool can_be_reread(const char *path);

#endif
