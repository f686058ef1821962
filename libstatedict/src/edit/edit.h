/* One edit in progress. It changes drafts of nodes, and the drafts take effect together at its
 * end, so an edit that is refused halfway leaves the checkpoint as it was. */
#ifndef SD_EDIT_EDIT_H
#define SD_EDIT_EDIT_H

#include "checkpoint/budget.h"
#include "edit/changes.h"
#include "view/model.h"

typedef struct sd_draft {
    sd_node *original;
    sd_node *copy;
} sd_draft;

typedef struct sd_edit {
    sd_checkpoint *checkpoint;
    sd_edit_options options;
    sd_containers containers; /* of the selection, as it was before the edit */
    sd_budget budget;
    sd_arena scratch;
    size_t changes_before;
    uint32_t node_count;
    uint32_t *draft_of; /* by node id: 1 + index in drafts, or 0 */
    SD_VECTOR(sd_draft) drafts;
    sd_node *new_start; /* takes the selected value's place */
    sd_node *new_root;  /* takes the place of all, whatever the selection */
    bool *accounted;    /* by node id; this and the next are for edit/account.h */
    sd_nodes released;
    size_t dropped_before;
    bool *outside;     /* by node id: also used outside the selection; NULL without a selection */
    bool converts;     /* it changes the values or shapes of tensors */
    bool start_shared; /* the selected value has other uses, so its draft becomes a copy */
    /* Drafts are the nodes themselves. For a small edit that cannot be refused, of a graph that
     * shares nothing; it needs only checkpoint, budget and scratch. */
    bool is_direct;
} sd_edit;

/* Call sd_edit_finish() afterwards, whatever the result. */
sd_status sd_edit_start(sd_edit *edit, sd_checkpoint *checkpoint, const sd_edit_options *options,
                        sd_error *err);

/* Applies the drafts if status is SD_OK, frees the edit, and returns the final status. */
sd_status sd_edit_finish(sd_edit *edit, sd_status status, sd_error *err);

/* Lends the copy of a container or object that the edit may change. Refused if the change would
 * show outside the selection. path is for that message. */
sd_status sd_edit_draft(sd_node **draft, sd_edit *edit, sd_node *node, const sd_path *path,
                        sd_error *err);

/* Sets *old to a container that keeps its items while the draft changes. False if memory ran out.
 */
bool sd_edit_snapshot(sd_node *old, sd_edit *edit, const sd_node *container);

/* The log borrows the two keys' texts from the checkpoint, where it can. */
sd_status sd_edit_log_rename(sd_edit *edit, const sd_path *path, const sd_node *from,
                             const sd_node *to, sd_error *err);

/* Logs a change that has two texts and no numbers. */
sd_status sd_edit_log(sd_edit *edit, sd_change_kind kind, const sd_path *path, sd_text from,
                      sd_text to, sd_error *err);

/* What a walk does. Either function may be NULL. */
typedef struct sd_edit_walker {
    /* May set *node to what its use should become. The walk goes on into that. */
    sd_status (*replace)(void *context, sd_node **node, const sd_path *path, sd_error *err);
    /* Called once for each container and object. */
    sd_status (*visit)(void *context, sd_node *node, const sd_path *path, sd_error *err);
    void *context;
    bool enter_modules;
} sd_edit_walker;

/* Walks the selection as the pickle has it. A node that users cannot name gets the path of the
 * nearest one around it that they can. */
sd_status sd_edit_walk(sd_edit *edit, const sd_edit_walker *walker, sd_error *err);

/* Marks the selection's state dicts. SD_ERR_NOT_FOUND if there is none. */
sd_status sd_edit_mark_state_dicts(sd_edit *edit, sd_error *err);

/* Checks a prefix that a caller gave, and adds its final dot if that is missing. */
sd_status sd_edit_prefix(sd_text *out, sd_edit *edit, const char *prefix, sd_error *err);

/* Logs a warning if the checkpoint has an optimizer, whose state the edit left as it was. */
sd_status sd_warn_of_optimizer(sd_edit *edit, sd_error *err);

#endif
