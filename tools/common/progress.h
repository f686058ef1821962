/* A progress bar on stderr, for work that takes long enough to need one. */
#ifndef SD_TOOLS_PROGRESS_H
#define SD_TOOLS_PROGRESS_H

#include "common/cli.h"

/* Work options with the user's number of threads and a bar labelled verb, such as "Writing". They
 * are lent until the next call. */
const sd_work_options *progress_start(const char *verb);

/* Takes the bar off the screen. */
void progress_clear(void);

/* Between these, a terminal shows a word if work of unknown size takes long, as when a pipe is
 * drained or keys are matched. A bar's first step ends the wait too. */
void waiting_start(const char *verb);
void waiting_end(void);

#endif
