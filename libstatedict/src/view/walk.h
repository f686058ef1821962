/* A cursor over a value and the members that its user enters, depth first and along every path.
 * It has its own stack and budget, and knows a cycle when it meets one:
 *
 *     for (sd_walk_start(&walk, ...); status == SD_OK && walk.value; sd_walk_next(&walk))
 *         status = look at walk.value, and perhaps call sd_walk_enter(); */
#ifndef SD_VIEW_WALK_H
#define SD_VIEW_WALK_H

#include "checkpoint/budget.h"
#include "view/path.h"

typedef struct sd_walk_level {
    const sd_node *container;
    const sd_node *members;
    const sd_path *path;
    size_t next;
    void *data; /* the user's */
} sd_walk_level;

typedef struct sd_walk {
    const sd_node *value; /* NULL at the end */
    const sd_path *path;  /* of the value, after sd_walk_count() */
    size_t index;         /* of the value among its container's members */
    void *data;           /* that its container was entered with; NULL for the first value */
    sd_budget budget;
    sd_arena *arena; /* holds the paths */
    SD_VECTOR(sd_walk_level) levels;
    bool *is_open; /* by node id */
} sd_walk;

/* Call sd_walk_free() afterwards. */
void sd_walk_start(sd_walk *walk, const sd_checkpoint *checkpoint, const sd_selected *start,
                   sd_arena *arena);
void sd_walk_next(sd_walk *walk);
void sd_walk_free(sd_walk *walk);

/* Gives the value its path, and charges that to the budget. A value that is passed over without
 * this costs nothing. */
sd_status sd_walk_count(sd_walk *walk, sd_error *err);

/* Lets the path of a value that was counted, and is not entered, serve the next one. */
void sd_walk_drop_path(sd_walk *walk);

/* Whether the value is one of the containers that it lies in. */
static inline bool sd_walk_in_cycle(const sd_walk *walk)
{
    return walk->is_open && walk->is_open[walk->value->id];
}

/* Makes the members of a value that was counted, and is in no cycle, come next. The walk frees data
 * after the last of them, or at once after a failure. */
sd_status sd_walk_enter(sd_walk *walk, void *data, sd_error *err);

/* The same with the members of another node, such as those of an sd_container. */
sd_status sd_walk_enter_members(sd_walk *walk, const sd_node *members, void *data, sd_error *err);

/* Whether the value is a hidden member of the container that it was reached in. */
static inline bool sd_walk_at_hidden(const sd_walk *walk)
{
    return walk->levels.count > 0 &&
           walk->index >= sd_value_count(walk->levels.items[walk->levels.count - 1].container);
}

#endif
