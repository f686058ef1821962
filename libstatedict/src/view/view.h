/* How a graph looks to a user. A pickle spells one Python value in many ways, by protocol and by
 * library version, so each object that can be reached gets a view: a plain node with its content.
 * Views are worked out after opening and after each edit. Reading them needs no lock. */
#ifndef SD_VIEW_VIEW_H
#define SD_VIEW_VIEW_H

#include "checkpoint/checkpoint.h"
#include "torch/calls.h"

/* Gives views to what can be reached from node, leaving out nodes older than first_id. */
sd_status sd_make_views(sd_checkpoint *checkpoint, sd_node *node, uint32_t first_id, sd_error *err);

/* The members that load_state_dict() would see. A dict's attributes, which follow these in its
 * view, are not among them. */
sd_node *sd_true_entries(const sd_node *node);

/* The dict of a state dict's _metadata attribute; NULL if it has none. */
sd_node *sd_metadata_of(const sd_node *dict);

#endif
