/* One stored number at a time, as a device's threads see them. A dtype here is that of a plain
 * number: see sd_dtype_info.scalar. */
#ifndef SD_DEVICE_SCALAR_H
#define SD_DEVICE_SCALAR_H

#include "numeric/decode.h"

#include <statedict/dtype.h>

SD_PORTABLE size_t sd_scalar_width(sd_dtype dtype)
{
    switch (dtype) {
    case SD_FLOAT64:
    case SD_INT64:
    case SD_UINT64:
        return 8;
    case SD_FLOAT32:
    case SD_INT32:
    case SD_UINT32:
        return 4;
    case SD_FLOAT16:
    case SD_BFLOAT16:
    case SD_INT16:
    case SD_UINT16:
        return 2;
    default:
        return 1;
    }
}

#define SD_LOAD_AS(type)                                                                  \
    case sizeof(type): {                                                                  \
        type bits;                                                                        \
        memcpy(&bits, __builtin_assume_aligned((const type *)data + index, sizeof(type)), \
               sizeof bits);                                                              \
        return bits;                                                                      \
    }

/* data is aligned to width. */
SD_PORTABLE uint64_t sd_scalar_load(const void *data, uint64_t index, size_t width)
{
    switch (width) {
        SD_LOAD_AS(uint64_t)
        SD_LOAD_AS(uint32_t)
        SD_LOAD_AS(uint16_t)
    default:
        return ((const uint8_t *)data)[index];
    }
}

SD_PORTABLE double sd_double_from_bits(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

SD_PORTABLE double sd_scalar_value(sd_dtype dtype, uint64_t bits)
{
    switch (dtype) {
    case SD_FLOAT64:
        return sd_double_from_bits(bits);
    case SD_FLOAT32:
        return sd_float_from_bits((uint32_t)bits);
    case SD_FLOAT16:
        return sd_from_float16((uint16_t)bits);
    case SD_BFLOAT16:
        return sd_from_bfloat16((uint16_t)bits);
    case SD_FLOAT8_E4M3FN:
        return sd_from_e4m3fn((uint8_t)bits);
    case SD_FLOAT8_E5M2:
        return sd_from_e5m2((uint8_t)bits);
    case SD_FLOAT8_E4M3FNUZ:
        return sd_from_e4m3fnuz((uint8_t)bits);
    case SD_FLOAT8_E5M2FNUZ:
        return sd_from_e5m2fnuz((uint8_t)bits);
    case SD_FLOAT8_E8M0FNU:
        return sd_from_e8m0fnu((uint8_t)bits);
    case SD_FLOAT8_E5M3FNU:
        return sd_from_e5m3fnu((uint8_t)bits);
    case SD_INT8:
        return (int8_t)bits;
    case SD_INT16:
        return (int16_t)bits;
    case SD_INT32:
        return (int32_t)bits;
    case SD_INT64:
        return (double)(int64_t)bits;
    case SD_BOOL:
        return bits != 0;
    default:
        return (double)bits;
    }
}

/* SplitMix64's scrambler, a bijection. */
SD_PORTABLE uint64_t sd_mix(uint64_t value)
{
    value = (value + 1) * UINT64_C(0x9E3779B97F4A7C15);
    value = (value ^ value >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    value = (value ^ value >> 27) * UINT64_C(0x94D049BB133111EB);
    return value ^ value >> 31;
}

/* data is aligned to width. */
SD_PORTABLE void sd_scalar_store(void *data, uint64_t index, size_t width, uint64_t bits)
{
    if (width == 8)
        ((uint64_t *)data)[index] = bits;
    else if (width == 4)
        ((uint32_t *)data)[index] = (uint32_t)bits;
    else if (width == 2)
        ((uint16_t *)data)[index] = (uint16_t)bits;
    else
        ((uint8_t *)data)[index] = (uint8_t)bits;
}

#endif
