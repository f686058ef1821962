/* Which values a damaged storage takes with it, and where users know them. */
#ifndef SD_OPS_DIAGNOSIS_CASUALTIES_H
#define SD_OPS_DIAGNOSIS_CASUALTIES_H

#include "ops/diagnosis/diagnosis.h"

/* The state of one node. */
typedef struct sd_fate {
    sd_ailment cause; /* set if it leads to damage at all */
    bool doomed;      /* it cannot exist without the damaged part */
    bool essential;   /* a tuple that an object is made from, which can have no gaps */
} sd_fate;

typedef struct sd_casualties {
    sd_diagnosis *diagnosis;
    sd_nodes nodes; /* all that the selection leads to */
    sd_fate *fates; /* by node id */
    uint32_t node_count;
} sd_casualties;

/* Follows the ailments of one kind, or with kind 0 all of them. Call sd_casualties_free()
 * afterwards, whatever the result. False if memory ran out. */
bool sd_casualties_find(sd_casualties *casualties, sd_diagnosis *diagnosis, sd_damage_kind kind);
void sd_casualties_free(sd_casualties *casualties);

static inline sd_fate sd_fate_of(const sd_casualties *casualties, const sd_node *node)
{
    return node->id < casualties->node_count ? casualties->fates[node->id] : (sd_fate){0};
}

/* Told of a doomed value. twin is the value at the same path in another checkpoint, or NULL. */
typedef sd_status sd_casualty_fn(void *context, const sd_node *node, const sd_path *path,
                                 const sd_node *twin, sd_error *err);

/* Tells each doomed value, outermost only, under every path that leads to it. twin, which may be
 * NULL, stands for the selected value. The paths live in the diagnosis. */
sd_status sd_casualties_walk(const sd_casualties *casualties, const sd_node *twin,
                             sd_casualty_fn *tell, void *context, sd_error *err);

#endif
