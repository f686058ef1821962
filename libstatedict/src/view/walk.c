#include "view/walk.h"

void sd_walk_start(sd_walk *walk, const sd_checkpoint *checkpoint, const sd_selected *start,
                   sd_arena *arena)
{
    *walk =
        (sd_walk){start->node, start->path, .budget = sd_budget_start(checkpoint), .arena = arena};
}

void sd_walk_next(sd_walk *walk)
{
    for (walk->value = NULL; walk->levels.count > 0; walk->levels.count--) {
        sd_walk_level *at = &walk->levels.items[walk->levels.count - 1];
        walk->index = at->next++;
        walk->data = at->data;
        walk->value = sd_value_at(at->members, walk->index);
        if (walk->value)
            return;
        walk->is_open[at->container->id] = false;
        free(at->data);
    }
}

void sd_walk_free(sd_walk *walk)
{
    for (size_t i = 0; i < walk->levels.count; i++)
        free(walk->levels.items[i].data);
    free(walk->levels.items);
    free(walk->is_open);
}

sd_status sd_walk_count(sd_walk *walk, sd_error *err)
{
    if (walk->levels.count > 0) {
        const sd_walk_level *at = &walk->levels.items[walk->levels.count - 1];
        walk->path = sd_path_to_member(walk->arena, at->path, at->members, walk->index);
        if (!walk->path)
            return sd_fail_memory(err);
    }
    return sd_spend_on_path(&walk->budget, sd_path_size(walk->path), err);
}

void sd_walk_drop_path(sd_walk *walk)
{
    if (walk->levels.count > 0)
        sd_arena_recycle(walk->arena, (sd_path *)walk->path, sizeof *walk->path);
    walk->path = NULL;
}

sd_status sd_walk_enter(sd_walk *walk, void *data, sd_error *err)
{
    return sd_walk_enter_members(walk, walk->value, data, err);
}

sd_status sd_walk_enter_members(sd_walk *walk, const sd_node *members, void *data, sd_error *err)
{
    const sd_checkpoint *checkpoint = walk->budget.checkpoint;
    bool too_deep = walk->levels.count >= checkpoint->options.max_depth;
    if (!walk->is_open)
        walk->is_open = calloc(checkpoint->graph.node_count, sizeof *walk->is_open);
    if (too_deep || !walk->is_open ||
        !SD_PUSH(&walk->levels, (sd_walk_level){walk->value, members, walk->path, 0, data})) {
        free(data);
        return too_deep ? sd_fail_depth(err, checkpoint) : sd_fail_memory(err);
    }
    walk->is_open[walk->value->id] = true;
    return SD_OK;
}
