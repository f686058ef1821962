/* What sd-diff says of two inputs with several checkpoints each. */
#ifndef SD_TOOLS_REPORTS_MEMBER_DIFFS_H
#define SD_TOOLS_REPORTS_MEMBER_DIFFS_H

#include "common/members.h"
#include "reports/omissions.h"

/* Compares each pair, prints the text or the fields of the JSON document, and returns the worst
 * exit status. With EXIT_TROUBLE, the document is the first error, and is finished. */
int compare_members(const member_pairs *pairs, const sd_diff_options *how, uint64_t limit,
                    omissions *not_checked);

#endif
