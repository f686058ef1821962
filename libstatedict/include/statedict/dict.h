/* An ordered dictionary from keys to tensors. A dictionary is one state dict, on its own.
 *
 * It shares only tensor bytes with the checkpoint that it came from. So it outlives that
 * checkpoint, and editing one leaves the other alone. What it lends is valid until it is freed
 * or trimmed. */
#ifndef STATEDICT_DICT_H
#define STATEDICT_DICT_H

#include <statedict/diff.h>
#include <statedict/edit.h>

SD_BEGIN_DECLS

typedef struct sd_dict sd_dict;

SD_API sd_status sd_dict_new(sd_dict **out, sd_error *err);

/* Takes the model's state dict from within the selection, with its _metadata and the names of its
 * tied weights. The state dict may be the selection itself, lie under any key, or belong to a whole
 * pickled model. If there are several, SD_ERR_AMBIGUOUS has them as its candidates. */
SD_API sd_status sd_dict_from_checkpoint(sd_dict **out, const sd_checkpoint *checkpoint,
                                         const char *selection, sd_error *err);

/* sd_checkpoint_open(), then sd_dict_from_checkpoint(). */
SD_API sd_status sd_dict_open(sd_dict **out, const char *path, const char *selection,
                              const sd_open_options *options, sd_error *err);

SD_API void sd_dict_free(sd_dict *dict);

/* Entries in order; NULL past the end. A state dict may hold other values, such as _extra_state.
 * They are kept and counted, and their tensor is NULL. */
SD_API size_t sd_dict_count(const sd_dict *dict);
SD_API const char *sd_dict_key(const sd_dict *dict, size_t index);
SD_API const sd_tensor *sd_dict_tensor(const sd_dict *dict, size_t index);

/* Finds a tensor in constant time. NULL if key is absent or holds no tensor. */
SD_API const sd_tensor *sd_dict_find(const sd_dict *dict, const char *key);

/* Appends a new key; an existing one keeps its place. The tensor need not outlive the call. */
SD_API sd_status sd_dict_set(sd_dict *dict, const char *key, const sd_tensor *tensor,
                             sd_error *err);

/* Removes a key. Later entries move up, which takes time in proportion to the dictionary. */
SD_API sd_status sd_dict_remove(sd_dict *dict, const char *key, sd_error *err);

/* Releases the tensors that were replaced or removed, which are kept until then because the caller
 * may still use them. All that the dictionary has lent becomes invalid. It takes time in proportion
 * to the dictionary, and changes nothing if it fails. */
SD_API sd_status sd_dict_trim(sd_dict *dict, sd_error *err);

/* Renames a key in its place; SD_ERR_CONFLICT if new_key is taken. The names of tied weights are
 * renamed too, and a layer's entry in _metadata goes where its keys go. If the dictionary
 * has either, a call takes time in proportion to its size; sd_dict_apply_rules() renames many. */
SD_API sd_status sd_dict_rename(sd_dict *dict, const char *key, const char *new_key, sd_error *err);

/* These work like the sd_checkpoint functions of the same names in edit.h. */
SD_API sd_status sd_dict_strip_prefix(sd_dict *dict, const char *prefix,
                                      const sd_edit_options *options, sd_error *err);
SD_API sd_status sd_dict_strip_wrappers(sd_dict *dict, const sd_edit_options *options,
                                        sd_error *err);
SD_API sd_status sd_dict_add_prefix(sd_dict *dict, const char *prefix,
                                    const sd_edit_options *options, sd_error *err);
SD_API sd_status sd_dict_map_location(sd_dict *dict, const char *spec,
                                      const sd_edit_options *options, sd_error *err);

/* Compares two dictionaries, as sd_diff_new() compares checkpoints. */
SD_API sd_status sd_dict_compare(sd_diff **out, const sd_dict *a, const sd_dict *b,
                                 const sd_diff_options *options, sd_error *err);

/* Saves the dictionary alone, as sd_checkpoint_save() does. */
SD_API sd_status sd_dict_save(const sd_dict *dict, const char *path, const sd_save_options *options,
                              sd_error *err);

/* The dictionary as a checkpoint whose root is an OrderedDict: to list it, to read its other
 * values, or to nest it in another with sd_checkpoint_set_value(). */
SD_API const sd_checkpoint *sd_dict_checkpoint(const sd_dict *dict);

SD_END_DECLS

#endif
