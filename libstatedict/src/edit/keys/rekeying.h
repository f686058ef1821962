/* The steps of sd_rekey(), which nothing else calls. */
#ifndef SD_EDIT_KEYS_REKEYING_H
#define SD_EDIT_KEYS_REKEYING_H

#include "edit/keys/rekey.h"

typedef struct sd_rekeying {
    sd_edit *edit;
    sd_node *dict;
    const sd_path *path;
    const sd_renamer *renamer;
    sd_node old;    /* the entries as they were */
    sd_text *names; /* by entry; NULL data where it is dropped or is no string */
    bool changes;   /* any of those */
} sd_rekeying;

sd_status sd_rekey_tied_names(const sd_rekeying *r, sd_error *err);
sd_status sd_rekey_metadata(const sd_rekeying *r, sd_error *err);

/* The old node if the name is its own. NULL if memory ran out. */
sd_node *sd_make_renamed_key(sd_graph *graph, const sd_node *old, sd_text name);

#endif
