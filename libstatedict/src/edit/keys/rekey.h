/* Renames the keys of one dict, all at once and in place. Every edit of keys goes through here. */
#ifndef SD_EDIT_KEYS_REKEY_H
#define SD_EDIT_KEYS_REKEY_H

#include "edit/edit.h"

typedef struct sd_renamer {
    /* Changes *name, or sets its data to NULL to drop the entry. New text may live in arena.
     * A module's path in _metadata comes with a final dot, and the root's is empty. */
    sd_status (*rename)(void *context, sd_arena *arena, sd_text *name, sd_error *err);
    void *context;
} sd_renamer;

/* dict is a dict or an object with entries. Keys that are not strings stay. */
sd_status sd_rekey_entries(sd_edit *edit, sd_node *dict, const sd_path *path,
                           const sd_renamer *renamer, sd_error *err);

/* Renames the module paths in a dict's _metadata, if it has that. Where two get one name, the
 * entry of the inner module takes the place of its wrapper's. */
sd_status sd_rekey_metadata(sd_edit *edit, sd_node *dict, const sd_path *path,
                            const sd_renamer *renamer, sd_error *err);

/* Renames the parameter names in dict, if it is one of an optimizer's groups. */
sd_status sd_rekey_parameter_names(sd_edit *edit, sd_node *dict, const sd_path *path,
                                   const sd_renamer *renamer, sd_error *err);

/* Renames the names of tied weights in the file's notes, if dict is the root. */
sd_status sd_rekey_tied_names(sd_edit *edit, const sd_node *dict, const sd_renamer *renamer,
                              sd_error *err);

/* Adds the modules that new names imply to _metadata, each before what it holds: "" and "a" for
 * "a.b". */
sd_status sd_add_wrapper_metadata(sd_edit *edit, sd_node *dict, const sd_path *path, sd_error *err);

#endif
