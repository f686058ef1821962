/* A SHA-256 for any value, equal for two values when a comparison without tolerance finds them so.
 */
#ifndef SD_COMPARE_DIGEST_H
#define SD_COMPARE_DIGEST_H

#include "base/work.h"
#include "checkpoint/budget.h"
#include "checkpoint/checkpoint.h"

typedef struct sd_digest {
    uint8_t bytes[SD_SHA256_SIZE];
} sd_digest;

/* Fails if the buffer did. */
sd_status sd_digest_buffer(sd_digest *out, const sd_buffer *buffer, sd_error *err);

/* Covers dtype, shape, values and quantization. block has SD_BLOCK_SIZE bytes; if it is NULL, only
 * dtype and shape count. */
sd_status sd_digest_tensor(sd_digest *out, const sd_tensor *tensor, void *block, sd_work *work,
                           sd_error *err);

/* Covers what sd_same_identity() compares. */
sd_status sd_digest_identity(sd_digest *out, const sd_node *value, sd_error *err);

typedef enum sd_digest_mode {
    SD_DIGEST_ALL,
    SD_DIGEST_BARE_NAMES, /* strings count without their wrappers */
    SD_DIGEST_KEY,        /* tensors and objects count only by their descriptions */
} sd_digest_mode;

/* Covers a value and all within it. */
sd_status sd_digest_value(sd_digest *out, sd_budget *budget, const sd_node *value,
                          sd_digest_mode mode, sd_error *err);

/* Bytes that are the same for two keys, or members of sets, that are partners. A string is its own
 * text. Keys with one identity, such as tensors of one shape, pair in order. */
sd_status sd_key_identity(sd_text *out, sd_arena *arena, sd_budget *budget, const sd_node *key,
                          sd_error *err);

#endif
