/* Hugging Face's sharded checkpoints: complete files with a flat dict each, and an index.
 *
 *     model.safetensors.index.json       {"metadata": {"total_size": BYTES},
 *                                         "weight_map": {KEY: FILE}}
 *     model-00001-of-00002.safetensors
 *     model-00002-of-00002.safetensors
 *
 * With torch.save's files the names are pytorch_model.bin.index.json and so on. */
#ifndef SD_FORMATS_SHARDS_H
#define SD_FORMATS_SHARDS_H

#include "formats/format.h"

#define SD_INDEX_SUFFIX ".index.json"
#define SD_SAFETENSORS_SUFFIX ".safetensors"

/* What transformers looks for in a folder, as one file or, with the suffix, as an index. */
#define SD_USUAL_SAFETENSORS_NAME "model.safetensors"
#define SD_USUAL_ZIP_NAME "pytorch_model.bin"

/* For a caller who asks for shards and gives no size. It is what huggingface_hub uses. */
#define SD_DEFAULT_SHARD_SIZE UINT64_C(5000000000)

/* Whether a file's name has a part such as "-00001-of-00002". */
bool sd_is_shard_name(const char *name);

/* Whether a name asks for an index, which may carry a variant: model.safetensors.index.fp16.json */
bool sd_names_index(const char *name);

sd_status sd_shards_find_entry(char entry[SD_NAME_SIZE], const char *folder,
                               const sd_folder_list *files, sd_error *err);

/* saving->path is that of the index. It makes and commits its outputs itself. */
sd_status sd_shards_write(sd_saving *saving, sd_error *err);

#endif
