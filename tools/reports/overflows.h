/* Warns of finite values that a cast or a sum made infinite. */
#ifndef SD_TOOLS_REPORTS_OVERFLOWS_H
#define SD_TOOLS_REPORTS_OVERFLOWS_H

#include "common/rewrite.h"

/* Under --json it also makes the field "overflows". */
void tell_of_overflows(const rewrite *job);

#endif
