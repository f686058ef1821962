#include "reports/omissions.h"

#include "common/text.h"
#include "reports/diagnosis.h"

enum { MOST_PRINTED = 20 };

json_t *omission_as_json(const sd_omission *omission)
{
    json_t *item = must(json_object());
    if (omission->file)
        json_set(item, "file", json_text(omission->file));
    else
        json_set(item, "path", json_path(omission->path));
    json_set(item, "reason", json_text(omission->reason));
    return item;
}

const char *omission_text(const sd_omission *omission)
{
    return formatted("'%s' (%s)", omission->file ? omission->file : path_text(omission->path),
                     omission->reason);
}

void omissions_add(omissions *list, const sd_omission *omission)
{
    if (!list->items)
        *list = (omissions){must(json_array()), must(json_object())};
    const char *text = omission_text(omission);
    if (json_object_get(list->texts, text))
        return;
    json_set(list->texts, text, json_null());
    json_append(list->items, omission_as_json(omission));
}

void omissions_add_file(omissions *list, const char *name, const char *reason)
{
    omissions_add(list, &(sd_omission){.file = escaped(name), .reason = reason});
}

void omissions_add_unread(omissions *list, const sd_checkpoint *checkpoint, const char *input)
{
    const sd_omission *unread;
    for (size_t i = 0; (unread = sd_checkpoint_unread(checkpoint, i)); i++) {
        sd_omission omission = *unread;
        if (input)
            omission.reason = formatted("%s; in %s", unread->reason, escaped(input));
        omissions_add(list, &omission);
    }
}

void omissions_add_diff(omissions *list, const sd_diff *diff)
{
    for (size_t i = 0; sd_diff_not_checked(diff, i); i++)
        omissions_add(list, sd_diff_not_checked(diff, i));
}

void omissions_add_census(omissions *list, const sd_census *census)
{
    for (size_t i = 0; sd_census_not_checked(census, i); i++)
        omissions_add(list, sd_census_not_checked(census, i));
}

const char *qualified(const char *verdict, size_t not_checked)
{
    return not_checked ? formatted("%s; %s not checked", verdict, counted(not_checked, "part"))
                       : verdict;
}

size_t omissions_count(const omissions *list)
{
    return json_array_size(list->items);
}

void print_omissions(const omissions *list, const char *label)
{
    size_t shown = 0;
    /* The label is too long for the margin of a fact. */
    if (omissions_count(list) > 0)
        printf("  %s\n", label);
    for (void *at = json_object_iter(list->texts); at && shown < MOST_PRINTED;
         at = json_object_iter_next(list->texts, at), shown++)
        print_fact("", json_object_iter_key(at));
    if (shown < omissions_count(list))
        print_fact("", formatted("... and %s more; --json shows all",
                                 count_text(omissions_count(list) - shown)));
}

json_t *omissions_as_json(const omissions *list)
{
    return must(list->items ? json_copy(list->items) : json_array());
}

void json_omissions(const char *field, const omissions *list)
{
    json_list(field);
    for (size_t i = 0; i < omissions_count(list); i++)
        json_item(json_incref(json_array_get(list->items, i)));
}

void omissions_free(omissions *list)
{
    json_decref(list->items);
    json_decref(list->texts);
    *list = (omissions){0};
}
