#include "reports/conversion.h"

#include "common/messages.h"
#include "common/text.h"
#include "os/os.h"

#include <stdio.h>
#include <string.h>

enum { MOST_NAMES = 12 };

/* The first few of some names, and how many there are. */
typedef struct name_list {
    char text[MOST_NAMES * 128];
    size_t count;
} name_list;

static void add_name(name_list *list, const sd_change *change)
{
    size_t used = strlen(list->text);
    const char *around = path_text(change->path);
    if (list->count++ < MOST_NAMES)
        snprintf(list->text + used, sizeof list->text - used, "%s%s%s%s", used ? ", " : "", around,
                 around[0] ? "/" : "", change->from);
}

static const char *the_rest(const name_list *list)
{
    if (list->count <= MOST_NAMES)
        return "";
    return formatted(" and %s more, which --json lists", count_text(list->count - MOST_NAMES));
}

void tell_of_left_out(const sd_changes *changes, const char *file, bool asked_for)
{
    name_list beside = {0};
    name_list plain = {0};
    for (size_t i = 0; i < sd_changes_count(changes); i++) {
        const sd_change *c = sd_changes_at(changes, i);
        if (c->kind == SD_CHANGE_LEFT_OUT && c->to[0])
            warning(file, "'%s'%s is left out: %s", c->from, in_path(c->path), c->to);
        else if (c->kind == SD_CHANGE_LEFT_OUT)
            add_name(&beside, c);
        else if (c->kind == SD_CHANGE_MADE_PLAIN)
            add_name(&plain, c);
    }
    if (plain.count > 0)
        warning(file, "kept as plain tensors, without their class or attributes: %s%s", plain.text,
                the_rest(&plain));
    if (beside.count > 0 && asked_for)
        note(file, "left out: %s%s", beside.text, the_rest(&beside));
    else if (beside.count > 0)
        warning(file, "the output holds one state dict, so this is left out: %s%s", beside.text,
                the_rest(&beside));
}

void print_written(const cli_list *files, sd_format format)
{
    uint64_t size = 0;
    for (size_t i = 0; i < files->count; i++)
        size += file_size(files->items[i]);
    printf("Wrote %s (%s, %s%s)\n", escaped(files->items[files->count - 1]), sd_format_name(format),
           size_text(size),
           files->count > 1 ? formatted(" in %s", counted(files->count - 1, "shard")) : "");
}
