/* What a result does not cover. The library never treats a part of an input as absent because it
 * does not understand it: a save, a comparison and a diagnosis each name what they passed over. */
#ifndef STATEDICT_OMISSION_H
#define STATEDICT_OMISSION_H

#include <statedict/value.h>

SD_BEGIN_DECLS

/* A value, which has a path, or a file, member or record, which has a name. */
typedef struct sd_omission {
    const sd_path *path;
    const char *file;     /* NULL for a value; safe to print, as is the reason */
    const char *reason;   /* what it is, such as "the model's code" */
    bool has_weights;     /* or may have them, as a further checkpoint in the same file does */
    bool is_beside_model; /* such as an optimizer, which nobody expects among a model's weights */
} sd_omission;

/* The omission is lent for the call. */
typedef void sd_omission_fn(void *context, const sd_omission *omission);

SD_END_DECLS

#endif
