/* A pickle's memo. Python puts nearly every value there, and fetches few of them again. */
#ifndef SD_PICKLE_MEMO_H
#define SD_PICKLE_MEMO_H

#include "pickle/scanner.h"

/* A zeroed one is empty, and keeps all that is put in it. */
typedef struct sd_memo {
    sd_nodes nodes;
    SD_VECTOR(uint8_t) marks; /* by slot */
    size_t used;
    bool is_planned;
} sd_memo;

/* Skims the pickle for the slots that it fetches, so that the memo keeps only those. A node that is
 * then not marked as fetched has one use. False if memory ran out. */
bool sd_memo_plan(sd_memo *memo, const sd_source *source, uint64_t offset, uint64_t max_size);

void sd_memo_put(sd_memo *memo, sd_scanner *in, uint64_t slot, sd_node *node);
sd_node *sd_memo_get(const sd_memo *memo, sd_scanner *in, uint64_t slot);
void sd_memo_free(sd_memo *memo);

#endif
