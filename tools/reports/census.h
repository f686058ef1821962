/* What sd-diff says of three or more inputs. names has a file's name, or other raw text, for each.
 */
#ifndef SD_TOOLS_REPORTS_CENSUS_H
#define SD_TOOLS_REPORTS_CENSUS_H

#include "common/cli.h"

/* The verdict in plain words. not_checked counts the parts of the inputs that it does not cover. */
const char *census_verdict_text(const sd_census *census, size_t not_checked);

/* The verdict, the groups, the map and the disputes, with up to limit of each; 0 means all. */
void print_census(const sd_census *census, const char *const *names, uint64_t limit,
                  size_t not_checked);

/* The part of it that shows which layers differ in which inputs. */
void print_census_map(const sd_census *census, uint64_t limit);

/* The fields of the JSON document. */
void census_as_json(const sd_census *census, const char *const *names, size_t not_checked);

/* Whether a side lost the vote on a dispute. */
static inline bool is_outvoted(const sd_dispute *dispute, size_t side)
{
    return !dispute->is_tie && side != 0 && side != SIZE_MAX;
}

#endif
