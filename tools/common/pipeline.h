/* Rewrites a diffusers pipeline: each component with weights in turn, and then a copy of the rest.
 */
#ifndef SD_TOOLS_PIPELINE_H
#define SD_TOOLS_PIPELINE_H

#include "common/rewrite.h"

/* As rewrite_run(), which it calls unless a pipeline's folder goes to a folder. */
int pipeline_run(const rewrite_steps *steps);

#endif
