/* Bytes that lie in no file: the row-major elements of a tensor that is worked out from others, a
 * range at a time and in bounded memory. Every lazy tensor is a kind of these, with its own fill().
 */
#ifndef SD_TENSOR_LAZY_COMPUTED_H
#define SD_TENSOR_LAZY_COMPUTED_H

#include "tensor/elements.h"

/* How far a reader in sequence is served ahead, where small ranges would repeat much work. */
enum { SD_COMPUTED_TILE = 4 << 20 };

typedef struct sd_computed sd_computed;

/* What one cursor keeps between its reads. */
typedef struct sd_computed_reader {
    sd_computed *of;
    sd_sum *origin_sum;   /* the cursor's */
    sd_elements elements; /* for a kind that goes through one input in order; closed for it */
    sd_elements *each;    /* of sd_computed_read(), by input; NULL before its first call */
    uint8_t *block;       /* scratch memory of the kind's block_size */
} sd_computed_reader;

/* Each kind embeds this as its first member. */
struct sd_computed {
    sd_bytes bytes;
    /* Writes count elements from the row-major index first. Any threads may call it at once. */
    sd_status (*fill)(sd_computed_reader *reader, uint64_t first, uint64_t count, uint8_t *output,
                      sd_error *err);
    void (*destroy)(sd_computed *self); /* what the kind added; may be NULL */
    size_t width;
    size_t block_size;
    bool reads_ahead;
    atomic_uint_least64_t overflows; /* finite numbers that all reads so far rounded to infinity */
    sd_tensor **inputs;              /* they stand alone, so the bytes may outlive any checkpoint */
    size_t input_count;
};

/* For count elements of a dtype. Every input has data. NULL if memory ran out. */
sd_computed *sd_computed_new(size_t struct_size, sd_dtype dtype, uint64_t count,
                             const sd_tensor *const *inputs, size_t input_count);

/* NULL for bytes of another sort. */
sd_computed *sd_computed_of(sd_bytes *bytes);

/* To be called before an input is read. Unless the result has a CRC that would show damage later,
 * or the reader sums the input on the way, the input's own is checked here, once. */
sd_status sd_computed_verify(const sd_computed_reader *reader, size_t input, sd_error *err);

/* Verifies an input and reads count of its elements. It stays open until the reader is closed. */
sd_status sd_computed_read(sd_computed_reader *reader, size_t input, uint64_t first, uint64_t count,
                           void *output, sd_error *err);

/* For a kind that reads in that way: sets block_size, and what follows from the inputs. With
 * in_order, it promises that fill() reads just the same range of the first input, once. A save then
 * checks that input's CRC on the way. */
void sd_computed_plan_reads(sd_computed *self, size_t block_size, bool in_order);

#endif
