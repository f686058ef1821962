/* Values as a line of text, in the manner of Python's repr(). */
#ifndef SD_VIEW_DESCRIBE_H
#define SD_VIEW_DESCRIBE_H

#include "pickle/graph.h"

/* A global's module under its present name, whichever Python or numpy wrote it, in two parts. */
void sd_module_name(const sd_node *global, sd_text parts[2]);

#endif
