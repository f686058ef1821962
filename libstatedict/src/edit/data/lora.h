/* Adds LoRA factors to the weights of a base. They come from an adapter, or lie among the weights.
 */
#ifndef SD_EDIT_DATA_LORA_H
#define SD_EDIT_DATA_LORA_H

#include "edit/data/lora_config.h"
#include "edit/data/weights.h"

typedef enum sd_lora_role {
    SD_LORA_A,
    SD_LORA_B,
    SD_LORA_BIAS,
    SD_LORA_MAGNITUDE,
    SD_LORA_ROLES
} sd_lora_role;

typedef struct sd_lora_layer {
    sd_text stem;   /* of its keys, before ".lora_A" */
    sd_text module; /* as the base calls it */
    sd_named *parts[SD_LORA_ROLES];
    bool is_embedding;
    bool is_transposed; /* the weight is [in, out] */
    sd_named *weight;
} sd_lora_layer;

typedef struct sd_lora_renaming {
    const char *from;
    const char *to;
} sd_lora_renaming;

enum { SD_MOST_RENAMINGS = 12 };

#define SD_LORA_WRONG_BASE                                                                        \
    "Use the model that the adapter was trained on. If this is it, transformers has other names " \
    "in memory: save it with save_original_format=False, or merge with PEFT's merge_and_unload()."

typedef struct sd_lora {
    sd_edit *edit;
    sd_weights *base;
    sd_weights *source; /* of the factors; may be the base */
    sd_lora_config config;
    sd_dtype later_cast;
    json_t *model; /* the base's configuration; may be NULL */
    sd_lora_renaming renamings[SD_MOST_RENAMINGS];
    size_t renaming_count;
    SD_VECTOR(sd_lora_layer) layers;
    sd_named_list tied; /* the base's entries that share their tensor */
    uint64_t sampled;   /* values that the update changes */
    uint64_t hidden;    /* of those, the ones that rounding changes back */
    sd_dtype hiding_dtype;
} sd_lora;

void sd_lora_free(sd_lora *lora);

/* lora_keys.c */

/* Whether a component of the key starts with "lora_". */
bool sd_is_lora_key(sd_text key);

/* A key or module as the base has it: without "base_model.model." and "base_layer.", and renamed.
 */
sd_text sd_lora_plain_name(sd_lora *lora, sd_text name);

/* The module's name within the model that PEFT wrapped, which is what patterns match. */
sd_text sd_lora_inner_name(const sd_lora_layer *layer);

/* Groups the source's factors into layers. Refuses any other key of LoRA's. */
sd_status sd_lora_find_layers(sd_lora *lora, sd_error *err);

/* lora_base.c */

void sd_lora_find_renamings(sd_lora *lora);

/* Gives the base the name lm_head.weight, if that is tied to its embedding and not stored. */
void sd_lora_add_tied_head(sd_lora *lora);
bool sd_lora_is_head_tied(sd_weights *w);

/* Whether the entry is an embedding that a head of an unknown name may be tied to. */
bool sd_lora_hides_head(sd_lora *lora, const sd_named *entry);

/* Whether a saved module that the base lacks is a task's head, and not one that the base has under
 * another name. */
bool sd_lora_is_new_head(sd_lora *lora, sd_text key, const sd_tensor *tensor);

/* lora.c */

/* To be called before the next two. */
void sd_lora_find_ties(sd_lora *lora);

/* Sets an entry of the base, and every one that is tied to it, as PEFT's change in place does. */
sd_status sd_lora_set(sd_lora *lora, sd_named *entry, const sd_tensor *tensor, const char *how,
                      sd_error *err);

/* Merges every layer, and removes its factors from the source. */
sd_status sd_lora_merge_layers(sd_lora *lora, sd_error *err);

/* lora_rounding.c */

/* Adds a sample of a weight and its update to the counts. merged is float32. */
sd_status sd_lora_sample(sd_lora *lora, const sd_tensor *weight, const sd_tensor *merged,
                         sd_error *err);
sd_status sd_lora_warn_of_rounding(sd_lora *lora, sd_error *err);

#endif
