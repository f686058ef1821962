/* Equality of values that have no members. */
#ifndef SD_COMPARE_EQUAL_H
#define SD_COMPARE_EQUAL_H

#include "numeric/tally.h"
#include "pickle/graph.h"

/* The protocol or the Python that wrote a value makes no difference. Numbers are also added to
 * tally, and match within the tolerance if they are floats. */
bool sd_same_leaves(const sd_node *a, const sd_node *b, const sd_tolerance *tolerance,
                    sd_tally *tally);

/* Adds bytes that are the same for the leaves that sd_same_leaves() finds so without a tolerance.
 * Python 2's str counts as text if it is UTF-8, and otherwise as bytes. */
void sd_spell_leaf(sd_buffer *bytes, const sd_node *leaf);

#endif
