/* Most pairs of floats that differ set no new maximum and lie clearly on one side of the tolerance.
 * Rough arithmetic, eight at a time, counts those and leaves only the rest for a closer look. */
#ifndef SD_NUMERIC_SCREEN_H
#define SD_NUMERIC_SCREEN_H

#include "numeric/tally.h"

/* Adds the clear pairs to a tally of earlier elements. Puts the indexes of the
 * others into unclear, and returns their number. The floats need not be aligned. It gives SIZE_MAX,
 * and does nothing, if the CPU, the count or the tolerance does not suit it. */
size_t sd_screen_floats(sd_tally *tally, const void *a, const void *b, size_t count,
                        const sd_tolerance *tolerance, uint16_t *unclear);

#endif
