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

/* Covers a container's type, but not its members. */
sd_status sd_digest_type(sd_digest *out, const sd_node *container, sd_error *err);

/* Covers a value and all within it. With bare_names, strings count without their wrappers. */
sd_status sd_digest_value(sd_digest *out, sd_budget *budget, const sd_node *value, bool bare_names,
                          sd_error *err);

#endif
