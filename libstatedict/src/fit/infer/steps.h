/* The steps that pair modules, in the order in which they are tried. */
#ifndef SD_FIT_INFER_STEPS_H
#define SD_FIT_INFER_STEPS_H

#include "fit/infer/modules.h"

/* prefixes.c: equal paths, and branches whose modules have equal paths within them. */
void sd_pair_by_prefixes(sd_pairing *p);

/* wrappers.c: paths that are equal but for components which only one side ever has. */
void sd_pair_through_wrappers(sd_pairing *p);

/* sequences.c: takes back the pairs of equal numbers in a Sequential that is numbered anew. */
void sd_check_sequences(sd_pairing *p);

/* shapes.c: what is left, where it can go only one way. Then the order, and the choices. */
void sd_pair_by_shapes(sd_pairing *p);

/* pairing.c: all of them anew, for the reading with that number. */
void sd_find_pairs(sd_pairing *p, uint64_t reading);

/* Whether the numbers of these two modules' families are known to run differently. */
bool sd_is_disordered(const sd_pairing *p, const sd_module *source, const sd_module *target);

/* How many open modules have each signature, at twice its id plus the side. */
size_t *sd_count_open(sd_pairing *p, sd_arena *arena);

/* Whether no other open module could take the place of one of these two. */
static inline bool sd_has_no_rival(const size_t *counts, const sd_module *source,
                                   const sd_module *target)
{
    return counts[2 * (size_t)target->signature + SD_SOURCE] <= 1 &&
           counts[2 * (size_t)source->signature + SD_TARGET] <= 1;
}

#endif
