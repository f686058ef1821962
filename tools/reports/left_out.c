#include "reports/left_out.h"

#include "common/messages.h"
#include "common/text.h"

enum { MOST_NAMES = 12, MOST_WARNINGS = 4 };

void left_out_add(left_out *list, const sd_omission *omission)
{
    omissions_add(&list->all, omission);
    if (!list->beside) {
        list->beside = must(json_array());
        list->others = must(json_object());
    }
    if (omission->is_beside_model) {
        bool is_root = !omission->file && !omission->path;
        json_append(list->beside, json_text(omission->file ? omission->file
                                            : is_root      ? omission->reason
                                                           : path_text(omission->path)));
        return;
    }
    if (!json_object_get(list->others, omission->reason))
        json_set(list->others, omission->reason, json_array());
    json_append(
        json_object_get(list->others, omission->reason),
        json_text(formatted("'%s'", omission->file ? omission->file : path_text(omission->path))));
}

static const char *names_text(const json_t *names)
{
    size_t count = json_array_size(names);
    const char *text = "";
    for (size_t i = 0; i < count && i < MOST_NAMES; i++)
        text = formatted("%s%s%.128s", text, i ? ", " : "",
                         json_string_value(json_array_get(names, i)));
    return count <= MOST_NAMES ? text
                               : formatted("%s and %s more, which --json lists", text,
                                           count_text(count - MOST_NAMES));
}

void tell_of_left_out(const left_out *list, const char *file, bool asked_for)
{
    for (void *at = json_object_iter(list->others); at;
         at = json_object_iter_next(list->others, at)) {
        const json_t *names = json_object_iter_value(at);
        size_t count = json_array_size(names);
        if (count > MOST_WARNINGS)
            warning(file, "each of %s is left out: %s", names_text(names),
                    json_object_iter_key(at));
        for (size_t i = 0; i < count && count <= MOST_WARNINGS; i++)
            warning(file, "%s is left out: %s", json_string_value(json_array_get(names, i)),
                    json_object_iter_key(at));
    }
    if (json_array_size(list->beside) > 0 && asked_for)
        note(file, "left out: %s", names_text(list->beside));
    else if (json_array_size(list->beside) > 0)
        warning(file, "the output holds one state dict, so this is left out: %s",
                names_text(list->beside));
}

void left_out_free(left_out *list)
{
    omissions_free(&list->all);
    json_decref(list->beside);
    json_decref(list->others);
}

void tell_of_plain_tensors(const sd_changes *changes, const char *file)
{
    json_t *names = must(json_array());
    for (size_t i = 0; i < sd_changes_count(changes); i++) {
        const sd_change *c = sd_changes_at(changes, i);
        if (c->kind == SD_CHANGE_MADE_PLAIN)
            json_append(names, json_text(formatted("%s%s%s", path_text(c->path), c->path ? "/" : "",
                                                   c->from)));
    }
    if (json_array_size(names) > 0)
        warning(file, "kept as plain tensors, without their class or attributes: %s",
                names_text(names));
    json_decref(names);
}
