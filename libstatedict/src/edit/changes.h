/* The log of what edits did. */
#ifndef SD_EDIT_CHANGES_H
#define SD_EDIT_CHANGES_H

#include "base/memory.h"

#include <statedict/edit.h>

struct sd_changes {
    SD_VECTOR(sd_change) list;
    sd_arena arena;
    const sd_path *last_path; /* as it was given, and its copy; valid during one edit */
    const sd_path *last_copy;
};

/* Appends change with copies of its path, and of each text that it lacks. changes may be NULL.
 * False if memory ran out. */
bool sd_changes_add(sd_changes *changes, sd_change change, sd_text from, sd_text to);

/* Ends an edit, keeping only the first count changes. changes may be NULL. */
void sd_changes_settle(sd_changes *changes, size_t count);

#endif
