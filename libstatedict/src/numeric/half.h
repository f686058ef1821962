/* Conversions between float32 and the two 16-bit floats. They round to nearest, ties to even, and
 * every path gives the same bits: those of PyTorch's vector code on x86-64, NaNs included.
 *
 * This needs nothing but the C library, so that it can be built alone for another CPU. */
#ifndef SD_NUMERIC_HALF_H
#define SD_NUMERIC_HALF_H

#include <stddef.h>
#include <stdint.h>

/* Neither side need be aligned. Returns how many finite numbers became infinite. */
typedef size_t sd_convert_fn(const void *input, void *output, size_t count);

typedef struct sd_float_path {
    const char *name;
    size_t lanes; /* count must be a multiple of this */
    sd_convert_fn *to_float16;
    sd_convert_fn *to_bfloat16;
    sd_convert_fn *from_float16;
    sd_convert_fn *from_bfloat16;
} sd_float_path;

/* The bits of the least float32 that rounds to infinity in each, and of infinity itself. */
enum {
    SD_FLOAT16_LIMIT = 0x477FF000,
    SD_BFLOAT16_LIMIT = 0x7F7F8000,
    SD_FLOAT32_INFINITY = 0x7F800000,
};

extern const sd_float_path sd_portable_floats;

/* The best path for the CPU in use. */
const sd_float_path *sd_fastest_floats(void);

#endif
