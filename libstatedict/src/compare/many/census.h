/* A census is a table with a row for each path and a column for each input. A cell numbers what the
 * input has there. Equal inputs share a column, so a healthy job costs no more than one of them. */
#ifndef SD_COMPARE_MANY_CENSUS_H
#define SD_COMPARE_MANY_CENSUS_H

#include "view/path.h"

#include <statedict/census.h>

/* One of the different values in a row. */
typedef struct sd_variant {
    uint32_t description; /* in texts */
    uint16_t flags;       /* of its item */
} sd_variant;

typedef struct sd_row {
    size_t parent; /* SD_ABSENT for the selected value, which is row 0 */
    const sd_node *key;
    const sd_path *path; /* set by the vote */
    uint16_t flags;      /* of all its items together */
    bool unmatched;      /* it is or lies within a hidden member that does not count */
    uint32_t variant_count;
    sd_variant *variants;
} sd_row;

typedef struct sd_cell {
    uint32_t variant;   /* 1 + its index; 0 if the input lacks the path */
    uint32_t wrappers;  /* in texts */
    uint32_t exact_key; /* in texts */
} sd_cell;

typedef struct sd_column {
    const sd_cell *cells;
    size_t count; /* rows that were added later are absent */
    size_t inputs;
    size_t group;
    bool is_outlier;
} sd_column;

/* The vote on a row's values, or on its key's wrappers. */
typedef struct sd_vote {
    sd_dispute dispute;
    sd_side *sides;
    uint32_t *side_of; /* by column; SD_NO_VOTE for one that abstains */
} sd_vote;

#define SD_NO_VOTE UINT32_MAX

struct sd_census {
    sd_graph graph; /* its arena holds all that does not grow */
    const sd_path *selection;
    SD_VECTOR(sd_row) rows;
    sd_map row_of;                 /* by parent, repeat and bare key */
    sd_map variant_of;             /* by row and digest */
    SD_VECTOR(const char *) texts; /* safe to print */
    sd_map text_of;
    SD_VECTOR(sd_column) columns;
    sd_map column_of;         /* by its cells */
    SD_VECTOR(size_t) inputs; /* the column of each */
    bool closed;              /* by the vote, or by a failure */

    SD_VECTOR(sd_vote) votes;
    SD_VECTOR(sd_omission) not_checked;
    sd_census_summary summary;
};

#endif
