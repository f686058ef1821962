/* The names that classes and functions had in Python 2, which protocols up to 2 still write. */
#ifndef SD_PICKLE_PYTHON_NAMES_H
#define SD_PICKLE_PYTHON_NAMES_H

#include "base/text.h"

/* Each gives the name in Python 3, which for most is the same. */
sd_text sd_python3_module(sd_text module);
sd_text sd_python3_name(sd_text module, sd_text name);

#endif
