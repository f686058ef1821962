/* The globals that torch.load(weights_only=True) allows after nothing but "import torch". */
#ifndef SD_TORCH_CALLS_H
#define SD_TORCH_CALLS_H

#include "base/text.h"

/* Pickles of protocol 2 give built-ins their Python 2 names. Other names stay as they are. */
void sd_modernize_global(sd_text *module, sd_text *name);

bool sd_is_safe_global(sd_text module, sd_text name);

#endif
