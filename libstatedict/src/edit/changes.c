#include "edit/changes.h"

#include "formats/save/target.h"
#include "formats/shards/shards.h"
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
    change.from = change.from ? change.from : sd_arena_escaped(&changes->arena, from);
    change.to = change.to ? change.to : sd_arena_escaped(&changes->arena, to);
    return change.from && change.to && SD_PUSH(&changes->list, change);
}

void sd_changes_settle(sd_changes *changes, size_t count)
{
    if (!changes)
        return;
    changes->list.count = sd_min(changes->list.count, count);
    changes->last_path = changes->last_copy = NULL;
}

bool sd_changes_alter(const sd_changes *changes)
{
    for (size_t i = 0; i < sd_changes_count(changes); i++) {
        sd_change_kind kind = changes->list.items[i].kind;
        if (kind != SD_CHANGE_PARTIAL && kind != SD_CHANGE_MODEL_KEPT &&
            kind != SD_CHANGE_UNUSED_MAPPING && kind != SD_CHANGE_UNUSED_RULE &&
            kind != SD_CHANGE_QUANTIZED_KEPT && kind != SD_CHANGE_GUESSED &&
            kind != SD_CHANGE_ROUNDED_AWAY && kind != SD_CHANGE_OUTDATED)
            return true;
    }
    return false;
}

static bool loses(const sd_change *change)
{
    if (change->kind == SD_CHANGE_CAST)
        return sd_dtype_size(sd_dtype_from_name(change->to)) <=
               sd_dtype_size(sd_dtype_from_name(change->from));
    /* Of a whole model, all but the state dict goes. */
    if (change->kind == SD_CHANGE_EXTRACTED)
        return change->from[0] != '\0';
    return change->kind == SD_CHANGE_PARTIAL || change->kind == SD_CHANGE_DROPPED ||
           change->kind == SD_CHANGE_LEFT_OUT || change->kind == SD_CHANGE_MADE_PLAIN ||
           change->kind == SD_CHANGE_COMPUTED;
}

bool sd_changes_lose_data(const sd_changes *changes)
{
    for (size_t i = 0; i < sd_changes_count(changes); i++) {
        if (loses(sd_changes_at(changes, i)))
            return true;
    }
    return false;
}

sd_status sd_checkpoint_guard_index(const sd_checkpoint *checkpoint, const sd_changes *changes,
                                    sd_error *err)
{
    bool is_shard = checkpoint->source && !sd_format_is_sharded(checkpoint->format) &&
                    sd_is_shard_name(sd_base_name(checkpoint->source->name));
    for (size_t i = 0; is_shard && i < sd_changes_count(changes); i++) {
        sd_change_kind kind = changes->list.items[i].kind;
        if (kind == SD_CHANGE_RENAMED || kind == SD_CHANGE_DROPPED || kind == SD_CHANGE_MERGED ||
            kind == SD_CHANGE_REARRANGED || kind == SD_CHANGE_COMPUTED)
            return sd_fail_with(
                err, SD_CAUSE_LONE_SHARD,
                "%s: left unchanged, since it is one shard, and its index would no longer match",
                checkpoint->name);
    }
    return SD_OK;
}
