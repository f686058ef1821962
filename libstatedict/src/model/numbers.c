#include "model/numbers.h"

#include "base/memory.h"

#include <math.h>

static float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float from_float16(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t rest = half & 0x7FFFU;
    if (rest >= 0x7C00) /* infinity, or a NaN, which hardware makes quiet */
        return float_from_bits(sign | 0x7F800000 | rest << 13 | (rest > 0x7C00 ? 0x400000U : 0));
    if (rest < 0x400)
        return (sign ? -0x1p-24F : 0x1p-24F) * (float)rest;
    return float_from_bits(sign | ((rest << 13) + (112U << 23)));
}

static float from_bfloat16(uint16_t half)
{
    return float_from_bits((uint32_t)half << 16);
}

static float from_float8(uint8_t byte, int mantissa_bits, int bias)
{
    int exponent = (byte & 0x7F) >> mantissa_bits;
    int mantissa = (byte & ((1 << mantissa_bits) - 1)) | (exponent ? 1 << mantissa_bits : 0);
    float size = ldexpf((float)mantissa, (exponent ? exponent : 1) - bias - mantissa_bits);
    return byte & 0x80 ? -size : size;
}

static float from_e4m3fn(uint8_t byte)
{
    return (byte & 0x7F) == 0x7F ? NAN : from_float8(byte, 3, 7);
}

static float from_e5m2(uint8_t byte)
{
    return from_float16((uint16_t)(byte << 8));
}

static float from_e4m3fnuz(uint8_t byte)
{
    return byte == 0x80 ? NAN : from_float8(byte, 3, 8);
}

static float from_e5m2fnuz(uint8_t byte)
{
    return byte == 0x80 ? NAN : from_float8(byte, 2, 16);
}

static float from_e8m0fnu(uint8_t byte)
{
    return byte == 0xFF ? NAN : ldexpf(1, byte - 127);
}

#define CONVERT(dtype, stored, decode, wanted)                        \
    case dtype:                                                       \
        for (size_t i = 0; i < count; i++) {                          \
            stored x;                                                 \
            memcpy(&x, (const char *)input + i * sizeof x, sizeof x); \
            output[i] = (wanted)decode(x);                            \
        }                                                             \
        break;

/* Each conversion goes straight to the wanted type, so nothing is rounded twice. */
#define CONVERT_ANY(wanted)                                     \
    CONVERT(SD_FLOAT32, float, , wanted)                        \
    CONVERT(SD_FLOAT64, double, , wanted)                       \
    CONVERT(SD_FLOAT16, uint16_t, from_float16, wanted)         \
    CONVERT(SD_BFLOAT16, uint16_t, from_bfloat16, wanted)       \
    CONVERT(SD_INT8, int8_t, , wanted)                          \
    CONVERT(SD_INT16, int16_t, , wanted)                        \
    CONVERT(SD_INT32, int32_t, , wanted)                        \
    CONVERT(SD_INT64, int64_t, , wanted)                        \
    CONVERT(SD_UINT8, uint8_t, , wanted)                        \
    CONVERT(SD_UINT16, uint16_t, , wanted)                      \
    CONVERT(SD_UINT32, uint32_t, , wanted)                      \
    CONVERT(SD_UINT64, uint64_t, , wanted)                      \
    CONVERT(SD_BOOL, uint8_t, !!, wanted)                       \
    CONVERT(SD_FLOAT8_E4M3FN, uint8_t, from_e4m3fn, wanted)     \
    CONVERT(SD_FLOAT8_E5M2, uint8_t, from_e5m2, wanted)         \
    CONVERT(SD_FLOAT8_E4M3FNUZ, uint8_t, from_e4m3fnuz, wanted) \
    CONVERT(SD_FLOAT8_E5M2FNUZ, uint8_t, from_e5m2fnuz, wanted) \
    CONVERT(SD_FLOAT8_E8M0FNU, uint8_t, from_e8m0fnu, wanted)

void sd_to_floats(sd_dtype dtype, const void *input, size_t count, float *output)
{
    switch (dtype) {
        CONVERT_ANY(float)
    default:
        memset(output, 0, count * sizeof *output);
    }
}

void sd_to_doubles(sd_dtype dtype, const void *input, size_t count, double *output)
{
    switch (dtype) {
        CONVERT_ANY(double)
    default:
        memset(output, 0, count * sizeof *output);
    }
}
