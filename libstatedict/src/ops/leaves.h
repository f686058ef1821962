/* Equality of values that have no members. */
#ifndef SD_OPS_LEAVES_H
#define SD_OPS_LEAVES_H

#include "ops/tally.h"
#include "pickle/graph.h"

/* The protocol or the Python that wrote a value makes no difference. Numbers are also added to
 * tally, and match within the tolerance if they are floats. */
bool sd_same_leaves(const sd_node *a, const sd_node *b, const sd_tolerance *tolerance,
                    sd_tally *tally);

#endif
