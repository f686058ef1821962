/* Pairs the members of two dicts by key, or of two sets by value, whatever their order. */
#ifndef SD_COMPARE_PAIRING_H
#define SD_COMPARE_PAIRING_H

#include "checkpoint/budget.h"

/* Gives each member of a the index of its partner in b, or SD_ABSENT. With across_wrappers, keys
 * that differ by a wrapper are partners if that pairs more of them. */
sd_status sd_pair_members(size_t *partners, const sd_node *a, const sd_node *b,
                          bool across_wrappers, sd_budget *budget, sd_error *err);

#endif
