/* Renames the keys of one dict, all at once. Every edit of keys goes through here. */
#ifndef SD_EDIT_KEYS_REKEY_H
#define SD_EDIT_KEYS_REKEY_H

#include "edit/edit.h"

/* Changes *name, or sets its data to NULL to drop the entry. New text may live in arena. */
typedef sd_status sd_rename_fn(void *context, sd_arena *arena, sd_text *name, sd_error *err);

/* What happens to the modules in _metadata. */
typedef enum sd_module_rule {
    SD_MODULES_SHORTEN,     /* where two get one name, the inner one takes its wrapper's place */
    SD_MODULES_LENGTHEN,    /* the modules that new names imply are added: "" and "a" for "a.b" */
    SD_MODULES_FOLLOW_KEYS, /* likewise, and the keys below a module say where it went */
    /* Likewise, where a module's keys move one by one. Its entry is copied to where each goes, and
     * never takes the place of one that is there. */
    SD_MODULES_FOLLOW_ONE_KEY,
} sd_module_rule;

typedef struct sd_renamer {
    sd_rename_fn *key;
    sd_rename_fn *module; /* gets a path with a final dot, and the root's is empty; may be NULL */
    void *context;
    sd_module_rule modules;
    const sd_container *model; /* if set, entries that are not this model's keep their keys */
} sd_renamer;

/* Renames the keys of a dict, and with them its _metadata and the file's names of tied weights.
 * Keys that are not strings stay. For a whole model, any change gives SD_CAUSE_WHOLE_MODEL. */
sd_status sd_rekey(sd_edit *edit, sd_node *dict, const sd_path *path, const sd_renamer *renamer,
                   sd_error *err);

/* The same for only _metadata and the names of tied weights, where the caller drafts the entries.
 */
sd_status sd_rekey_around(sd_edit *edit, sd_node *dict, const sd_path *path,
                          const sd_renamer *renamer, sd_error *err);

/* Renames the parameter names in dict, if it is one of an optimizer's groups. */
sd_status sd_rekey_parameter_names(sd_edit *edit, sd_node *dict, const sd_path *path,
                                   const sd_renamer *renamer, sd_error *err);

/* Whether a name and a value among a file's notes say that a weight is tied to one of these keys.
 */
bool sd_is_tie(const sd_map *keys, sd_node *const *note);

#endif
