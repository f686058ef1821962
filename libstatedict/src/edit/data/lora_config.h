/* What PEFT's adapter_config.json says, or the part of it that a caller gave. */
#ifndef SD_EDIT_DATA_LORA_CONFIG_H
#define SD_EDIT_DATA_LORA_CONFIG_H

#include "formats/shared/text_file.h"

typedef struct sd_lora_config {
    const char *path;
    json_t *json; /* NULL if there is no file; the caller releases it */
    double alpha; /* without a file; 0 if it is unknown */
} sd_lora_config;

/* Refuses every variant whose merge is not that of LoRA or DoRA. */
sd_status sd_lora_config_read(sd_lora_config *config, const char *path, sd_error *err);

bool sd_lora_flag(const sd_lora_config *config, const char *name);

/* The factor of a module's product, given the rank of its tensors. It needs the file. */
sd_status sd_lora_scale(double *scale, const sd_lora_config *config, sd_text module, int64_t rank,
                        sd_error *err);

/* Whether a key lies in a module that the adapter holds a whole copy of. */
bool sd_lora_saves_module(const sd_lora_config *config, sd_text key);

#endif
