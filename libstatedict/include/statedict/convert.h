/* Keep a checkpoint's weights, cast them, and choose a format. sd-convert(1) has the details.
 *
 * The two edits read no tensor data. Their tensors are computed when they are read, so a save does
 * all the work in one pass and in bounded memory. It also checks the CRCs of the source data. */
#ifndef STATEDICT_CONVERT_H
#define STATEDICT_CONVERT_H

#include <statedict/edit.h>

SD_BEGIN_DECLS

/* Replaces the checkpoint by the model's state dict within the selection. torch.load accepts the
 * result with its defaults, unless it has nested tensors, which PyTorch 2.16 refuses. Parameters
 * and ordinary subclasses become plain tensors, a view of a larger storage gets its own storage,
 * and tied weights stay tied. Devices stay as they are. Several state dicts give SD_ERR_AMBIGUOUS,
 * and none gives SD_ERR_NOT_FOUND.
 *
 * The log names all that is left out. If that includes weights, such as a wrapper subclass or one
 * rank's slices, sd_checkpoint_save() then refuses unless its option skip_unsupported is set. */
SD_API sd_status sd_checkpoint_keep_weights(sd_checkpoint *checkpoint,
                                            const sd_edit_options *options, sd_error *err);

/* Casts the floating-point tensors of the model's state dicts within the selection to SD_FLOAT16,
 * SD_BFLOAT16 or SD_FLOAT32, with the bits that PyTorch's Tensor.to() gives. In a selection without
 * a state dict, such as an optimizer, it casts all floating-point tensors except those named
 * "step". Quantized weights and their scales stay as they are. SD_ERR_CONFLICT if a dict to be cast
 * is also used outside the selection. */
SD_API sd_status sd_checkpoint_cast(sd_checkpoint *checkpoint, sd_dtype dtype,
                                    const sd_edit_options *options, sd_error *err);

/* The number of elements that overflowed to infinity when this tensor was cast. 0 if the last edit
 * of its data was not a cast, so ask before sd_checkpoint_keep_weights() or another cast. After a
 * save, it reads the tensor again only if some elements overflowed. For a 16-bit result of
 * sd_checkpoint_average(), it counts those that the reads so far have met. */
SD_API sd_status sd_tensor_overflows(const sd_tensor *tensor, uint64_t *count,
                                     const sd_work_options *work, sd_error *err);

/* The format that sd_checkpoint_save() would write. path may be NULL.
 *
 * Without options.format, a name that ends in ".safetensors" means that, and any other means zip. A
 * path that ends in "/" is a folder, which is created if need be. Shards and their index are
 * written if max_shard_size is set, if path ends in ".index.json" or ".index.VARIANT.json", or if a
 * sharded checkpoint goes to a folder. Without max_shard_size, shards are divided as in the input,
 * or else hold 5 GB each.
 *
 * In a folder, the weights of transformers, diffusers and PEFT keep their format and their name,
 * and others get the name that transformers looks for. If the checkpoint was opened as a folder,
 * its configuration and tokenizer are copied too. A file in the folder that a loader would prefer
 * to the new one gives SD_CAUSE_SHADOWED, or with options.replace a notice.
 *
 * With SD_FORMAT_DCP, path is always a folder. A set of ranks goes to a folder as safetensors.
 *
 * Safetensors and shards hold one flat dict, so call sd_checkpoint_keep_weights() first. Even if
 * the process is killed, the index names the complete old set of shards or the complete new one.
 * While another save is giving its shards these names, a save fails with SD_CAUSE_LOCKED. */
SD_API sd_format sd_checkpoint_save_format(const sd_checkpoint *checkpoint, const char *path,
                                           const sd_save_options *options);

typedef void sd_component_fn(void *context, const char *name);

/* Names each component of a diffusers pipeline that has weights, such as "unet". Each is a
 * subfolder that opens as a checkpoint. A folder without model_index.json has none. */
SD_API sd_status sd_pipeline_list(const char *folder, sd_component_fn *found, void *context,
                                  sd_error *err);

/* Completes a pipeline whose components with weights were saved into the folder to. It copies
 * model_index.json and the other components, such as a scheduler or tokenizer. */
SD_API sd_status sd_pipeline_copy_rest(const char *from, const char *to,
                                       const sd_save_options *options, sd_error *err);

SD_END_DECLS

#endif
