/* The parts of an input that are not in its checkpoint. A reader only has to name them here: saves,
 * comparisons and diagnoses then account for them. */
#ifndef SD_CHECKPOINT_UNREAD_H
#define SD_CHECKPOINT_UNREAD_H

#include "base/memory.h"

#include <statedict/checkpoint.h>

typedef enum sd_unread_kind {
    SD_UNREAD_OTHER,      /* code, settings or a header in the same file; no save keeps it */
    SD_UNREAD_CHECKPOINT, /* another one in the same file; a save would lose its weights */
    SD_UNREAD_FOLLOWING,  /* the same, but within the bytes that sd_keep_rest() kept */
    SD_UNREAD_PATHLESS,   /* in the pickle, which every save keeps, but under no path */
    SD_UNREAD_BESIDE      /* another checkpoint in the folder, which no save touches */
} sd_unread_kind;

typedef struct sd_unread {
    sd_omission omission;
    sd_unread_kind kind;
} sd_unread;

/* A part of the input that an edit took out unasked, or that no save can spell. */
typedef struct sd_dropped {
    sd_omission omission;
    const char *advice; /* on how to keep its weights; may be NULL */
    bool is_part;       /* they are one rank's share */
} sd_dropped;

/* Copies both texts, and makes them safe to print. reason says what the part is, such as "a further
 * save in the file". Checkpoints that the user passed over by choosing a member are not unread. */
sd_status sd_add_unread(sd_checkpoint *checkpoint, sd_unread_kind kind, sd_text name,
                        const char *reason, sd_error *err);

/* Adds two texts that are safe to print to sd_checkpoint_caveat(). False if memory ran out. */
bool sd_add_caveat(sd_checkpoint *checkpoint, const char *start, const char *end);

#endif
