/* The value of one number in each of the narrow floating-point formats. */
#ifndef SD_NUMERIC_DECODE_H
#define SD_NUMERIC_DECODE_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Marks a function that device back ends also compile, as C++, with a definition of their own. */
#ifndef SD_PORTABLE
#define SD_PORTABLE static inline
#endif

SD_PORTABLE float sd_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Whether a tolerance keeps its precision as a float. */
SD_PORTABLE bool sd_suits_floats(double number)
{
    return number == 0 || (number > 1e-30 && number < 1e30);
}

SD_PORTABLE uint32_t sd_bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Masks in place of branches let a loop over it become vector code. */
SD_PORTABLE float sd_from_float16(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    int32_t rest = half & 0x7FFF;
    uint32_t is_small = 0U - (rest < 0x400);
    uint32_t small = sd_bits_of_float(0x1p-24F * (float)rest);
    uint32_t normal = ((uint32_t)rest << 13) + (112U << 23);
    /* Infinity, or a NaN, which hardware makes quiet. */
    normal |= ((0U - (rest >= 0x7C00)) & 0x7F800000) | ((0U - (rest > 0x7C00)) & 0x400000);
    return sd_float_from_bits(sign | (small & is_small) | (normal & ~is_small));
}

SD_PORTABLE float sd_from_bfloat16(uint16_t half)
{
    return sd_float_from_bits((uint32_t)half << 16);
}

SD_PORTABLE float sd_from_unsigned_float8(uint8_t byte, int mantissa_bits, int bias)
{
    int exponent = byte >> mantissa_bits;
    int mantissa = (byte & ((1 << mantissa_bits) - 1)) | (exponent ? 1 << mantissa_bits : 0);
    int power = (exponent ? exponent : 1) - bias - mantissa_bits;
    return (float)mantissa * sd_float_from_bits((uint32_t)(power + 127) << 23);
}

SD_PORTABLE float sd_from_float8(uint8_t byte, int mantissa_bits, int bias)
{
    float size = sd_from_unsigned_float8((uint8_t)(byte & 0x7F), mantissa_bits, bias);
    return byte & 0x80 ? -size : size;
}

/* The NaNs of the 8-bit types have the bits that PyTorch gives them. */
#define SD_UNSIGNED_NAN sd_float_from_bits(0x7F800001)

SD_PORTABLE float sd_from_e4m3fn(uint8_t byte)
{
    return (byte & 0x7F) == 0x7F ? sd_float_from_bits((uint32_t)byte << 24 | 0x7FF00000)
                                 : sd_from_float8(byte, 3, 7);
}

SD_PORTABLE float sd_from_e5m2(uint8_t byte)
{
    return sd_from_float16((uint16_t)(byte << 8));
}

SD_PORTABLE float sd_from_e4m3fnuz(uint8_t byte)
{
    return byte == 0x80 ? SD_UNSIGNED_NAN : sd_from_float8(byte, 3, 8);
}

SD_PORTABLE float sd_from_e5m2fnuz(uint8_t byte)
{
    return byte == 0x80 ? SD_UNSIGNED_NAN : sd_from_float8(byte, 2, 16);
}

SD_PORTABLE float sd_from_e8m0fnu(uint8_t byte)
{
    return byte == 0xFF ? SD_UNSIGNED_NAN : ldexpf(1, byte - 127);
}

/* It has no sign and no infinity, so its top bit belongs to the exponent. */
SD_PORTABLE float sd_from_e5m3fnu(uint8_t byte)
{
    return byte == 0xFF ? sd_float_from_bits(0x7FC00000) : sd_from_unsigned_float8(byte, 3, 15);
}

#endif
