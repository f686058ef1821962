/* The portable path. It works on integers, so the floating-point environment does not matter. */
#include "numeric/half.h"

#include <string.h>

static uint32_t shift_rounding(uint32_t bits, unsigned shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

static uint32_t to_float16(uint32_t bits)
{
    uint32_t sign = bits >> 16 & 0x8000;
    uint32_t size = bits & INT32_MAX;
    unsigned exponent = size >> 23;
    if (size > SD_FLOAT32_INFINITY) /* a NaN becomes quiet, and keeps what fits of its payload */
        return sign | 0x7E00 | (size >> 13 & 0x1FF);
    if (size >= SD_FLOAT16_LIMIT)
        return sign | 0x7C00;
    if (exponent > 112)
        return sign | shift_rounding(size - (112U << 23), 13);
    if (exponent < 102) /* below half of the least subnormal */
        return sign;
    return sign | shift_rounding((size & 0x7FFFFF) | 0x800000, 126 - exponent);
}

static uint32_t to_bfloat16(uint32_t bits)
{
    return (bits & INT32_MAX) > SD_FLOAT32_INFINITY ? 0xFFFF : shift_rounding(bits, 16);
}

static uint32_t from_float16(uint32_t half)
{
    uint32_t sign = (half & 0x8000) << 16;
    uint32_t size = half & 0x7FFF;
    if (size >= 0x7C00)
        return sign | SD_FLOAT32_INFINITY | size << 13 | (size > 0x7C00 ? 0x400000U : 0);
    if (size == 0)
        return sign;
    uint32_t bias = 112;
    for (; size < 0x400; size <<= 1)
        bias--;
    return sign | ((size << 13) + (bias << 23));
}

static uint32_t from_bfloat16(uint32_t half)
{
    return half << 16;
}

static inline size_t to_halves(const char *input, char *output, size_t count,
                               uint32_t (*convert)(uint32_t), uint32_t limit)
{
    size_t overflows = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, input + i * sizeof bits, sizeof bits);
        uint16_t half = (uint16_t)convert(bits);
        memcpy(output + i * sizeof half, &half, sizeof half);
        overflows += (bits & INT32_MAX) - limit < SD_FLOAT32_INFINITY - limit;
    }
    return overflows;
}

static inline size_t widen(const char *input, char *output, size_t count,
                           uint32_t (*convert)(uint32_t))
{
    for (size_t i = 0; i < count; i++) {
        uint16_t half;
        memcpy(&half, input + i * sizeof half, sizeof half);
        uint32_t bits = convert(half);
        memcpy(output + i * sizeof bits, &bits, sizeof bits);
    }
    return 0;
}

static size_t all_to_float16(const void *input, void *output, size_t count)
{
    return to_halves(input, output, count, to_float16, SD_FLOAT16_LIMIT);
}

static size_t all_to_bfloat16(const void *input, void *output, size_t count)
{
    return to_halves(input, output, count, to_bfloat16, SD_BFLOAT16_LIMIT);
}

static size_t all_from_float16(const void *input, void *output, size_t count)
{
    return widen(input, output, count, from_float16);
}

static size_t all_from_bfloat16(const void *input, void *output, size_t count)
{
    return widen(input, output, count, from_bfloat16);
}

const sd_float_path sd_portable_floats = {
    "portable", 1, all_to_float16, all_to_bfloat16, all_from_float16, all_from_bfloat16,
};
