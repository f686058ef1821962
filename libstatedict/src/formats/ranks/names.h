/* The names that frameworks give to the file of one rank. The files of a set share a pattern, which
 * is their name with {rank} in place of the number. */
#ifndef SD_FORMATS_RANKS_NAMES_H
#define SD_FORMATS_RANKS_NAMES_H

#include "formats/format.h"

#define SD_RANK_MARK "{rank}"

/* Stands for a universal checkpoint of DeepSpeed, after the path of its folder. */
#define SD_UNIVERSAL_PATTERN "zero/{parameter}"

typedef enum sd_set_kind {
    SD_SET_PYTORCH,   /* model_world_size_4_rank_3.pt, rank3.pt and the like */
    SD_SET_LLAMA,     /* consolidated.03.pth */
    SD_SET_PIECES,    /* shard-00004-model-00001-of-00002.safetensors */
    SD_SET_DEEPSPEED, /* zero_pp_rank_3_mp_rank_00_optim_states.pt, or model_states */
    SD_SET_UNIVERSAL,
} sd_set_kind;

typedef struct sd_rank_name {
    sd_set_kind kind;
    uint64_t number; /* from 0 */
    uint64_t count;  /* of ranks; 0 if the name does not say */
    char pattern[SD_NAME_SIZE + sizeof SD_RANK_MARK];
} sd_rank_name;

/* Takes a name without folders. False if it is no rank's. */
bool sd_parse_rank_name(sd_rank_name *out, const char *name);

/* Whether it is one of the files that DeepSpeed saves, with or without a rank's number. */
bool sd_is_deepspeed_name(const char *name);

/* Whether a file lies in a folder such as Megatron's mp_rank_01, whose number it gives. */
bool sd_parse_megatron_path(uint64_t *number, const char *path);

/* Whether a path stands for a set, and not for a file that happens to have such a name. */
bool sd_is_set_pattern(const char *path);

/* Whether a file or one of its folders is named as optimizer, scheduler or RNG state is. */
bool sd_names_training_state(const char *path);

#endif
