/* Which values a damaged storage takes with it, and where users know them. */
#ifndef SD_DIAGNOSE_DAMAGED_VALUES_H
#define SD_DIAGNOSE_DAMAGED_VALUES_H

#include "diagnose/diagnosis.h"

/* The state of one node. */
typedef struct sd_value_damage {
    sd_defect cause; /* set if it leads to damage at all */
    bool unusable;   /* it cannot exist without the damaged part */
    bool essential;  /* a tuple that an object is made from, which can have no gaps */
} sd_value_damage;

typedef struct sd_damaged_values {
    sd_diagnosis *diagnosis;
    sd_nodes nodes;           /* all that the selection leads to */
    sd_value_damage *by_node; /* by node id */
    uint32_t node_count;
} sd_damaged_values;

/* Follows the defects of one kind, or with kind 0 all of them. Call sd_damaged_values_free()
 * afterwards, whatever the result. False if memory ran out. */
bool sd_damaged_values_find(sd_damaged_values *damaged, sd_diagnosis *diagnosis,
                            sd_damage_kind kind);
void sd_damaged_values_free(sd_damaged_values *damaged);

static inline sd_value_damage sd_damage_of(const sd_damaged_values *damaged, const sd_node *node)
{
    return node->id < damaged->node_count ? damaged->by_node[node->id] : (sd_value_damage){0};
}

/* Told of an unusable value. counterpart is the value at the same path in another checkpoint, or
 * NULL. */
typedef sd_status sd_unusable_fn(void *context, const sd_node *node, const sd_path *path,
                                 const sd_node *counterpart, sd_error *err);

/* Tells each unusable value, outermost only, under every path that leads to it. counterpart, which
 * may be NULL, stands for the selected value. The paths live in the diagnosis. */
sd_status sd_damaged_values_walk(const sd_damaged_values *damaged, const sd_node *counterpart,
                                 sd_unusable_fn *tell, void *context, sd_error *err);

#endif
