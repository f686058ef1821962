#include "edit/changes.h"

#include "view/path.h"

sd_status sd_changes_new(sd_changes **out, sd_error *err)
{
    *out = calloc(1, sizeof **out);
    return *out ? SD_OK : sd_fail_memory(err);
}

void sd_changes_free(sd_changes *changes)
{
    if (!changes)
        return;
    free(changes->list.items);
    sd_arena_free(&changes->arena);
    free(changes);
}

size_t sd_changes_count(const sd_changes *changes)
{
    return changes ? changes->list.count : 0;
}

const sd_change *sd_changes_at(const sd_changes *changes, size_t index)
{
    return index < sd_changes_count(changes) ? &changes->list.items[index] : NULL;
}

bool sd_changes_add(sd_changes *changes, sd_change change, sd_text from, sd_text to)
{
    if (!changes)
        return true;
    if (change.path != changes->last_path) {
        const sd_path *copy;
        if (!sd_path_copy(&changes->arena, change.path, &copy))
            return false;
        changes->last_path = change.path;
        changes->last_copy = copy;
    }
    change.path = changes->last_copy;
    change.from = sd_arena_escaped(&changes->arena, from);
    change.to = sd_arena_escaped(&changes->arena, to);
    return change.from && change.to && SD_PUSH(&changes->list, change);
}

void sd_changes_settle(sd_changes *changes, size_t count)
{
    if (!changes)
        return;
    changes->list.count = sd_min(changes->list.count, count);
    changes->last_path = changes->last_copy = NULL;
}
