/* Bytes that lie in no file: the row-major elements of a tensor that is worked out from others, a
 * range at a time and in bounded memory. */
#ifndef SD_TENSOR_LAZY_COMPUTED_H
#define SD_TENSOR_LAZY_COMPUTED_H

#include "tensor/tensor.h"

/* How far a reader in sequence is served ahead, where small ranges would repeat much work. */
enum { SD_COMPUTED_TILE = 4 << 20 };

typedef struct sd_computed sd_computed;

typedef struct sd_computed_input {
    sd_tensor *tensor; /* stands alone, so the bytes may outlive any checkpoint */
    atomic_bool verified;
} sd_computed_input;

/* Each kind embeds this as its first member. */
struct sd_computed {
    sd_bytes bytes;
    /* Writes count elements from the row-major index first. Any threads may call it at once. */
    sd_status (*fill)(sd_computed *self, uint64_t first, uint64_t count, uint8_t *output,
                      sd_error *err);
    void (*destroy)(sd_computed *self); /* what the kind added; may be NULL */
    size_t width;
    bool reads_ahead;
    sd_computed_input *inputs;
    size_t input_count;
};

/* For count elements of the first input's dtype. Every input has data. NULL if memory ran out. */
sd_computed *sd_computed_new(size_t struct_size, uint64_t count, const sd_tensor *const *inputs,
                             size_t input_count);

/* To be called before an input is read. The result has no CRC that would show damage later, so the
 * input's own is checked here, once. */
sd_status sd_computed_verify(sd_computed *self, size_t input, sd_error *err);

#endif
