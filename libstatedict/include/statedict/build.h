/* Build a checkpoint from values of any kind, from the leaves up. A maker returns NULL after a
 * failure, and accepts NULL, so only sd_builder_finish() has to be checked. This is an optimizer's
 * state, whose keys are integers:
 *
 *     sd_value *moments = sd_build_dict(b), *state = sd_build_dict(b);
 *     sd_build_field(b, moments, "exp_avg", sd_build_tensor(b, average));
 *     sd_build_entry(b, state, sd_build_int(b, 0), moments);
 *     status = sd_builder_finish(&checkpoint, b, state, &err);
 *
 * A value belongs to the builder that made it, and to no other. One that is used twice is shared in
 * the file too. sd_checkpoint_set_value() puts a result into another checkpoint, and
 * sd_checkpoint_remove() takes a value out. */
#ifndef STATEDICT_BUILD_H
#define STATEDICT_BUILD_H

#include <statedict/checkpoint.h>

SD_BEGIN_DECLS

typedef struct sd_builder sd_builder;

SD_API sd_status sd_builder_new(sd_builder **out, sd_error *err);
SD_API void sd_builder_free(sd_builder *builder);

/* Gives a checkpoint with this root, or else the builder's first failure. Either way, the builder
 * can then only be freed. */
SD_API sd_status sd_builder_finish(sd_checkpoint **out, sd_builder *builder, sd_value *root,
                                   sd_error *err);

SD_API sd_value *sd_build_none(sd_builder *builder);
SD_API sd_value *sd_build_bool(sd_builder *builder, bool value);
SD_API sd_value *sd_build_int(sd_builder *builder, int64_t value);
SD_API sd_value *sd_build_float(sd_builder *builder, double value);
SD_API sd_value *sd_build_string(sd_builder *builder, const char *utf8);
SD_API sd_value *sd_build_bytes(sd_builder *builder, const void *data, size_t size);

/* A class, function or constant by its name, such as "torch" and "float16". */
SD_API sd_value *sd_build_global(sd_builder *builder, const char *module, const char *name);

/* What these four are given need not outlive the call: descriptions are copied, and bytes are
 * shared. A storage's dtype chooses its class, such as torch.FloatStorage, and may be
 * SD_DTYPE_NONE. */
SD_API sd_value *sd_build_tensor(sd_builder *builder, const sd_tensor *tensor);
SD_API sd_value *sd_build_parameter(sd_builder *builder, const sd_tensor *tensor);
SD_API sd_value *sd_build_storage(sd_builder *builder, const sd_storage *storage, sd_dtype dtype);
SD_API sd_value *sd_build_copy(sd_builder *builder, const sd_value *value);

SD_API sd_value *sd_build_tuple(sd_builder *builder, sd_value *const *items, size_t count);

/* These start empty. A state dict is an OrderedDict, whose _metadata may be NULL. */
SD_API sd_value *sd_build_list(sd_builder *builder);
SD_API sd_value *sd_build_dict(sd_builder *builder);
SD_API sd_value *sd_build_state_dict(sd_builder *builder, sd_value *metadata);

SD_API void sd_build_append(sd_builder *builder, sd_value *list, sd_value *item);

/* A key is None, a boolean, a number, a string, bytes, or a tuple of those. As in Python, a string
 * or integer that is set twice keeps its first place and its last value. A field's key is a string,
 * in which a slash has no special meaning. */
SD_API void sd_build_entry(sd_builder *builder, sd_value *dict, sd_value *key, sd_value *value);
SD_API void sd_build_field(sd_builder *builder, sd_value *dict, const char *key, sd_value *value);

/* The value that a pickle describes, for a program that has Python's pickler at hand. Nothing is
 * run. Each persistent id is a position in values, which is how storages get in. */
SD_API sd_value *sd_build_pickled(sd_builder *builder, const void *pickle, size_t size,
                                  sd_value *const *values, size_t count);

SD_END_DECLS

#endif
