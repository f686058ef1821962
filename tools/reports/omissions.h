/* The lists "left_out" and "not_checked". */
#ifndef SD_TOOLS_OMISSIONS_H
#define SD_TOOLS_OMISSIONS_H

#include "common/json.h"

/* {"path" or "file", "reason"} */
json_t *omission_as_json(const sd_omission *omission);

/* "'name' (reason)" */
const char *omission_text(const sd_omission *omission);

/* Collects omissions for one report. A zeroed one is empty. */
typedef struct omissions {
    json_t *items; /* as omission_as_json() gives them */
    json_t *texts; /* as omission_text() gives them, as the keys of an object */
} omissions;

/* Each copies what it needs, and passes over an omission that the list has already. */
void omissions_add(omissions *list, const sd_omission *omission);
/* The name is raw text, and the reason is safe to print. */
void omissions_add_file(omissions *list, const char *name, const char *reason);
/* Unless input is NULL, each reason ends by naming it. */
void omissions_add_unread(omissions *list, const sd_checkpoint *checkpoint, const char *input);

void omissions_add_diff(omissions *list, const sd_diff *diff);
void omissions_add_census(omissions *list, const sd_census *census);

size_t omissions_count(const omissions *list);

/* A verdict, followed by how many parts it does not cover if there are any. */
const char *qualified(const char *verdict, size_t not_checked);

/* The label, and below it a fact line for each. Prints nothing if there are none. */
void print_omissions(const omissions *list, const char *label);

/* A new array, which may be empty. */
json_t *omissions_as_json(const omissions *list);

/* The same as a field of the JSON document. */
void json_omissions(const char *field, const omissions *list);

void omissions_free(omissions *list);

#endif
