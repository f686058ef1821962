/* One float in each 16-bit format, rounded to the nearest and on a tie to the even, as by PyTorch. */
#ifndef SD_MODEL_ENCODE_H
#define SD_MODEL_ENCODE_H

#include "model/decode.h"

static inline uint32_t sd_bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline uint16_t sd_to_bfloat16(float value)
{
    uint32_t bits = sd_bits_of_float(value);
    return isnan(value) ? 0x7FC0 : (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static inline uint16_t sd_to_float16(float value)
{
    uint32_t sign = sd_bits_of_float(value) >> 16 & 0x8000;
    float size = fabsf(value);
    uint32_t bits = sd_bits_of_float(size);
    if (isnan(value))
        return (uint16_t)(sign | 0x7E00);
    if (size >= 65520.0F)
        return (uint16_t)(sign | 0x7C00);
    /* Beside 0.5, a float's last place is that of a subnormal half, so the addition rounds. */
    if (size < 0x1p-14F)
        return (uint16_t)(sign | (sd_bits_of_float(size + 0.5F) - sd_bits_of_float(0.5F)));
    return (uint16_t)(sign | (bits - (112U << 23) + 0xFFF + (bits >> 13 & 1)) >> 13);
}

#endif
