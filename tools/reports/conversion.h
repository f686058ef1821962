/* What a conversion left out, and the files that it wrote. */
#ifndef SD_TOOLS_REPORTS_CONVERSION_H
#define SD_TOOLS_REPORTS_CONVERSION_H

#include "common/cli.h"

/* What lay beside the state dict is worth a note if the user asked for it to go, else a warning. */
void tell_of_left_out(const sd_changes *changes, const char *file, bool asked_for);

/* The last file is the checkpoint, or the index of the others. */
void print_written(const cli_list *files, sd_format format);

#endif
