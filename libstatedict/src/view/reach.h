/* Walks the graph as the pickle has it, and so also finds what views leave out: a module's
 * attributes, a dict's keys, a tensor's parts. */
#ifndef SD_VIEW_REACH_H
#define SD_VIEW_REACH_H

#include "checkpoint/checkpoint.h"

/* The uses that a node makes of others. An object's items and entries count as its own. */
typedef struct sd_uses {
    const sd_node *node;
    size_t run;
    size_t next;
} sd_uses;

/* Start with {node}. NULL when there are no more. */
sd_node **sd_next_use(sd_uses *uses);

/* Lists start and each container, object and persistent id that it leads to, once. A plain tensor
 * is not entered, and nor is wall, which may be NULL. False if memory ran out. */
bool sd_reach(sd_nodes *reached, const sd_checkpoint *checkpoint, sd_node *start,
              const sd_node *wall);

typedef SD_VECTOR(sd_storage *) sd_storages;

/* The storages that the nodes use, each once, in the checkpoint's order. False if memory ran out.
 */
bool sd_storages_of(sd_storages *storages, const sd_checkpoint *checkpoint, const sd_nodes *nodes);

/* The same for all that a selection leads to. */
sd_status sd_selected_storages(sd_storages *storages, const sd_checkpoint *checkpoint,
                               const char *selection, sd_error *err);

/* Whether a node can lead to others. */
static inline bool sd_has_uses(const sd_node *node)
{
    return sd_has_items(node) || node->kind >= SD_NODE_OBJECT;
}

#endif
