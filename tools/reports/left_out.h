/* What a save left out, as warnings and as the JSON list "left_out". */
#ifndef SD_TOOLS_LEFT_OUT_H
#define SD_TOOLS_LEFT_OUT_H

#include "reports/omissions.h"

/* A zeroed one is empty. */
typedef struct left_out {
    omissions all;
    json_t *beside; /* the names of what lay beside the model */
    json_t *others; /* lists of names, by reason */
} left_out;

void left_out_add(left_out *list, const sd_omission *omission);

/* asked_for says that the user wanted nothing but the model. */
void tell_of_left_out(const left_out *list, const char *file, bool asked_for);

void left_out_free(left_out *list);

/* Warns of the tensors that lost their class or attributes. */
void tell_of_plain_tensors(const sd_changes *changes, const char *file);

#endif
