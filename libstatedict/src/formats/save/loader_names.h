/* The names under which transformers, diffusers and PEFT look for weights in a folder:
 *
 *     model.safetensors         model.safetensors.index.json
 *     pytorch_model.fp16.bin    pytorch_model.bin.index.fp16.json
 *
 * Here fp16 is a variant, which a loader takes only when it is asked to. */
#ifndef SD_FORMATS_SAVE_LOADER_NAMES_H
#define SD_FORMATS_SAVE_LOADER_NAMES_H

#include "formats/format.h"

/* A zeroed one is transformers' name for a single file of torch.save. */
typedef struct sd_loader_name {
    size_t loader;
    sd_text variant; /* with its dot; may be empty */
    bool is_safetensors;
    bool is_index;
} sd_loader_name;

/* False, with *out zeroed, if no loader looks for that name. */
bool sd_parse_loader_name(sd_loader_name *out, const char *name);
void sd_spell_loader_name(char name[SD_NAME_SIZE], const sd_loader_name *parts);

/* Finds a file beside path that a loader would take in place of path. */
bool sd_find_preferred_file(char name[SD_NAME_SIZE], const char *path);

/* The same for an adapter, which transformers would apply to a model's weights at that path. */
bool sd_find_adapter_beside(char name[SD_NAME_SIZE], const char *path);

#endif
