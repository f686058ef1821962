/* Sorts the open modules into groups of those that could be each other's partners.
 *
 * Two branches make a scope if they hold just the same pairs. A module's group is those of its
 * signature in the smallest scope that has equally many on each side, or else in the whole model.
 * This is what keeps a BatchNorm with its convolution. */
#ifndef SD_FIT_INFER_GROUPS_H
#define SD_FIT_INFER_GROUPS_H

#include "fit/infer/modules.h"

typedef struct sd_group {
    sd_module **modules[2]; /* by side, in the order of their paths */
    size_t count[2];
    size_t surplus; /* the layers of one side of its scope that the other has no room for */
} sd_group;

typedef struct sd_groups {
    sd_group *items;
    size_t count;
    size_t *scope_of[2]; /* by side and branch: the other side's branch, or SD_ABSENT */
    sd_arena arena;
} sd_groups;

/* Replaces what groups held, which may be zeroed. Free its arena at the end. */
void sd_find_groups(sd_groups *groups, sd_pairing *p);

/* The other side's branch in the smallest scope around a module. */
const sd_module_branch *sd_scope_around(const sd_groups *groups, const sd_pairing *p, size_t side,
                                        const sd_module *module);

/* labels.c: each gives a group's modules numbers, which are equal for those that belong together,
 * and 0 where it cannot tell. */

typedef struct sd_labels {
    sd_pairing *p;
    sd_id *of[2];      /* by side, for each module of the group */
    sd_id *learned[2]; /* by side and family or role: the one that it was always paired with */
    sd_arena *arena;
} sd_labels;

void sd_learn_from_pairs(sd_labels *labels);
void sd_label_by_family(sd_labels *labels, const sd_group *group);
void sd_label_by_role(sd_labels *labels, const sd_group *group);
void sd_label_by_name(sd_labels *labels, const sd_group *group);
void sd_label_by_terms(sd_labels *labels, const sd_group *group);
void sd_label_by_meaning(sd_labels *labels, const sd_group *group);

/* fusions.c: pairs query, key and value with one module that is as large as all three, and the
 * like. Then modules that fit only if they are transposed. False if it found nothing. */
bool sd_pair_reshaped(const sd_groups *groups, sd_pairing *p);

#endif
