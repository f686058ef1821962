#include "reports/changes.h"

#include "common/json.h"
#include "common/messages.h"
#include "common/terminal.h"
#include "common/text.h"

#include <string.h>

enum { MOST_MERGE_NOTES = 10 };

static const char *const kind_names[] = {
    [SD_CHANGE_RENAMED] = "renamed",
    [SD_CHANGE_RENAMED_NAME] = "renamed_name",
    [SD_CHANGE_MERGED] = "merged",
    [SD_CHANGE_UNWRAPPED] = "unwrapped",
    [SD_CHANGE_WRAPPED] = "wrapped",
    [SD_CHANGE_MOVED] = "moved",
    [SD_CHANGE_PARTIAL] = "partial",
    [SD_CHANGE_MODEL_KEPT] = "model_kept",
    [SD_CHANGE_UNUSED_MAPPING] = "unused_mapping",
    [SD_CHANGE_DROPPED] = "dropped",
    [SD_CHANGE_METADATA] = "metadata",
    [SD_CHANGE_UNUSED_RULE] = "unused_rule",
    [SD_CHANGE_EXTRACTED] = "extracted",
    [SD_CHANGE_LEFT_OUT] = "left_out",
    [SD_CHANGE_MADE_PLAIN] = "made_plain",
    [SD_CHANGE_CAST] = "cast",
    [SD_CHANGE_QUANTIZED_KEPT] = "quantized_kept",
    [SD_CHANGE_REARRANGED] = "rearranged",
    [SD_CHANGE_COMPUTED] = "computed",
    [SD_CHANGE_GUESSED] = "guessed",
    [SD_CHANGE_ROUNDED_AWAY] = "rounded_away",
    [SD_CHANGE_OUTDATED] = "outdated",
};

/* The changes from first on that are about the keys of one dict. */
static size_t end_of_keys(const sd_changes *changes, size_t first)
{
    const sd_path *path = sd_changes_at(changes, first)->path;
    size_t end = first;
    for (const sd_change *c; (c = sd_changes_at(changes, end)) && c->path == path; end++) {
        if (c->kind != SD_CHANGE_RENAMED && c->kind != SD_CHANGE_RENAMED_NAME &&
            c->kind != SD_CHANGE_MERGED && c->kind != SD_CHANGE_DROPPED &&
            c->kind != SD_CHANGE_METADATA)
            break;
    }
    return end;
}

static void print_key(const sd_change *change)
{
    bool fits =
        display_width(change->from) + display_width(change->to) + 6 <= terminal_width(stdout);
    printf("  %s", change->from);
    if (change->to[0] || change->kind != SD_CHANGE_DROPPED)
        printf("%s%s->%s %s", fits ? " " : "\n    ", paint(stdout, DIM), paint(stdout, PLAIN),
               change->to);
    putchar('\n');
}

/* Returns how many changes of the kind there are. */
static size_t print_keys(const sd_changes *changes, size_t first, size_t end, sd_change_kind kind,
                         bool in_full)
{
    size_t count = 0;
    for (size_t i = first; i < end; i++)
        count += sd_changes_at(changes, i)->kind == kind;
    if (count == 0)
        return 0;
    printf("%s %s%s%s\n", kind == SD_CHANGE_DROPPED ? "Dropped" : "Renamed",
           counted(count, kind == SD_CHANGE_RENAMED_NAME ? "parameter name" : "key"),
           in_path(sd_changes_at(changes, first)->path),
           in_full || count == 1 ? ":" : ", such as:");
    for (size_t i = first, shown = 0; i < end && (in_full || shown == 0); i++) {
        if (sd_changes_at(changes, i)->kind == kind) {
            print_key(sd_changes_at(changes, i));
            shown++;
        }
    }
    return count;
}

static void print_dict(const sd_changes *changes, size_t first, size_t end, bool in_full)
{
    size_t count = print_keys(changes, first, end, SD_CHANGE_RENAMED, in_full);
    count += print_keys(changes, first, end, SD_CHANGE_RENAMED_NAME, in_full);
    count += print_keys(changes, first, end, SD_CHANGE_DROPPED, in_full);
    const sd_change *last = sd_changes_at(changes, end - 1);
    if (count == 0 && last->kind == SD_CHANGE_METADATA)
        printf("Renamed the module paths in _metadata%s\n", in_path(last->path));
}

static bool makes_tensor(const sd_change *change)
{
    return change && (change->kind == SD_CHANGE_REARRANGED || change->kind == SD_CHANGE_COMPUTED);
}

/* Prints the tensors from first on that were made in the same way, unless one before it was. */
static void print_made(const sd_changes *changes, size_t first, bool in_full)
{
    const sd_change *own = sd_changes_at(changes, first);
    const sd_change *c;
    for (size_t i = first; i > 0 && makes_tensor(c = sd_changes_at(changes, i - 1)); i--) {
        if (c->path == own->path && strcmp(c->to, own->to) == 0)
            return;
    }
    size_t count = 0;
    for (size_t i = first; makes_tensor(c = sd_changes_at(changes, i)); i++)
        count += c->path == own->path && strcmp(c->to, own->to) == 0;
    printf("Made %s%s by %s%s\n", counted(count, "tensor"), in_path(own->path), own->to,
           in_full || count == 1 ? ":" : ", such as:");
    for (size_t i = first; makes_tensor(c = sd_changes_at(changes, i)) && (in_full || i == first);
         i++) {
        if (c->path == own->path && strcmp(c->to, own->to) == 0)
            printf("  %s\n", c->from);
    }
}

void print_changes(const sd_changes *changes, bool in_full)
{
    for (size_t i = 0; i < sd_changes_count(changes); i++) {
        const sd_change *change = sd_changes_at(changes, i);
        size_t end = end_of_keys(changes, i);
        if (end > i) {
            print_dict(changes, i, end, in_full);
            i = end - 1;
        } else if (makes_tensor(change)) {
            print_made(changes, i, in_full);
        } else if (change->kind == SD_CHANGE_UNWRAPPED) {
            printf("Took the model out of its %s%s\n", change->from, in_path(change->path));
        } else if (change->kind == SD_CHANGE_WRAPPED) {
            printf("Wrapped the model%s in %s\n", in_path(change->path), change->to);
        } else if (change->kind == SD_CHANGE_EXTRACTED && (change->path || change->from[0])) {
            printf("Took the state dict%s%s%s: %s\n", change->from[0] ? " of the " : "",
                   change->from, in_path(change->path), counted(change->count, "key"));
        } else if (change->kind == SD_CHANGE_CAST) {
            printf("Cast %s from %s to %s\n", counted(change->count, "tensor"), change->from,
                   change->to);
        } else if (change->kind == SD_CHANGE_MOVED) {
            printf("Moved %s from %s to %s\n", counted(change->count, "storage"), change->from,
                   change->to);
        }
    }
}

void warn_of_changes(const sd_changes *changes, const char *file)
{
    size_t merges = 0;
    for (size_t i = 0; i < sd_changes_count(changes); i++) {
        const sd_change *c = sd_changes_at(changes, i);
        if (c->kind == SD_CHANGE_PARTIAL)
            warning(file,
                    "only %s of %s%s had the prefix '%s', so it may be the name of a real child",
                    count_text(c->count), counted(c->total, "tensor"), in_path(c->path), c->from);
        else if (c->kind == SD_CHANGE_MERGED && merges++ < MOST_MERGE_NOTES)
            note(file, "'%s'%s is dropped: '%s' gets the same name and holds the same bits",
                 c->from, in_path(c->path), c->to);
        else if (c->kind == SD_CHANGE_MODEL_KEPT)
            warning(file,
                    "the whole model%s keeps '%s' in its keys: that is a real child of its class",
                    in_path(c->path), c->from);
        else if (c->kind == SD_CHANGE_QUANTIZED_KEPT)
            warning(file,
                    "%s not cast, since quantized weights and their scales are no plain numbers",
                    formatted("%s %s", counted(c->count, "tensor"), c->count == 1 ? "is" : "are"));
        else if (c->kind == SD_CHANGE_GUESSED)
            warning(file, "step %s of the recipe is a guess: %s", count_text(c->count), c->from);
        else if (c->kind == SD_CHANGE_ROUNDED_AWAY)
            warning(file,
                    "%s rounds the adapter's update away in %.0f%% of a sample of the values; "
                    "--dtype float32 keeps it",
                    c->to, 100.0 * (double)c->count / (double)c->total);
        else if (c->kind == SD_CHANGE_OUTDATED)
            warning(file, "%s does not match the new weights: %s", c->from, c->to);
        else if (c->kind == SD_CHANGE_UNUSED_RULE)
            warning(file, "the rule '%s' matches no key", c->from);
        else if (c->kind == SD_CHANGE_UNUSED_MAPPING)
            warning(file, "nothing is on '%s', so that part of --map-location has no effect",
                    c->from);
    }
    if (merges > MOST_MERGE_NOTES)
        note(file, "so are %s more; --json lists them", count_text(merges - MOST_MERGE_NOTES));
}

void changes_as_json(const sd_changes *changes)
{
    json_list("changes");
    for (size_t i = 0; i < sd_changes_count(changes); i++) {
        const sd_change *c = sd_changes_at(changes, i);
        json_item(json_pack(
            "{s:s, s:o, s:o*, s:o*, s:o*, s:o*}", "kind", kind_names[c->kind], "path",
            json_path(c->path), "from", c->from[0] ? json_text(c->from) : NULL, "to",
            c->to[0] ? json_text(c->to) : NULL, "count", c->count ? json_count(c->count) : NULL,
            "total", c->total ? json_count(c->total) : NULL));
    }
}
