#include "reports/omissions.h"

#include "common/text.h"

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
