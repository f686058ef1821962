/* Converts a checkpoint: keeps just its weights, changes their dtype, and chooses a format.
 *
 * The two edits read no tensor data. They describe it, and a save then does all the work in one
 * pass and in bounded memory. The save also checks the CRC of all that they draw on. */
#ifndef STATEDICT_CONVERT_H
#define STATEDICT_CONVERT_H

#include <statedict/edit.h>

SD_BEGIN_DECLS

/* Makes the model's state dict within the selection the whole checkpoint, in a form that torch.load
 * accepts with its defaults, unless it has nested tensors: PyTorch 2.16 refuses those. Its tensors
 * become plain ones, a view of a larger storage gets a storage of its own, and tied weights stay
 * tied. Devices stay as they are. The log names all that is left out. SD_ERR_AMBIGUOUS lists the
 * state dicts if there are several. */
SD_API sd_status sd_checkpoint_keep_weights(sd_checkpoint *checkpoint,
                                            const sd_edit_options *options, sd_error *err);

/* Casts the floating-point tensors of the model's state dicts within the selection to SD_FLOAT16,
 * SD_BFLOAT16 or SD_FLOAT32, with the bits that PyTorch's Tensor.to() gives. A selection without
 * a state dict, such as an optimizer, has all its floating-point tensors cast but the counters
 * named "step". */
SD_API sd_status sd_checkpoint_cast(sd_checkpoint *checkpoint, sd_dtype dtype,
                                    const sd_edit_options *options, sd_error *err);

/* The number of elements that overflowed to infinity when this tensor was cast. 0 if the last edit
 * of its data was not a cast. After a save, it reads the tensor again only if some did. */
SD_API sd_status sd_tensor_overflows(const sd_tensor *tensor, uint64_t *count,
                                     const sd_work_options *work, sd_error *err);

/* The format that sd_checkpoint_save() would write. path may be NULL.
 *
 * Without options.format, a name that ends in ".safetensors" means that, and any other means zip.
 * Shards and their index are written if max_shard_size is set, if path ends in ".index.json", or if
 * a sharded checkpoint goes to a folder, where it also keeps its format. A path that ends in "/" is
 * a folder, which is created if need be; the files in it get the names that transformers looks for.
 *
 * Safetensors and shards hold one flat dict, so call sd_checkpoint_keep_weights() first. A set of
 * shards is replaced as a whole: whenever the process ends, the index names the complete old set or
 * the complete new one. */
SD_API sd_format sd_checkpoint_save_format(const sd_checkpoint *checkpoint, const char *path,
                                           const sd_save_options *options);

SD_END_DECLS

#endif
