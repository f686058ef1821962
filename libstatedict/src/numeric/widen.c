#include "numeric/widen.h"

#include "numeric/decode.h"
#include "numeric/dtype.h"
#include "numeric/loops.h"

#define CONVERT(dtype, stored, decode, wanted)                        \
    case dtype:                                                       \
        for (size_t i = 0; i < count; i++) {                          \
            stored x;                                                 \
            memcpy(&x, (const char *)input + i * sizeof x, sizeof x); \
            output[i] = (wanted)decode(x);                            \
        }                                                             \
        break;

/* Each conversion goes straight to the wanted type, so nothing is rounded twice. */
#define CONVERT_ANY(wanted)                                        \
    CONVERT(SD_FLOAT32, float, , wanted)                           \
    CONVERT(SD_FLOAT64, double, , wanted)                          \
    CONVERT(SD_FLOAT16, uint16_t, sd_from_float16, wanted)         \
    CONVERT(SD_BFLOAT16, uint16_t, sd_from_bfloat16, wanted)       \
    CONVERT(SD_INT8, int8_t, , wanted)                             \
    CONVERT(SD_INT16, int16_t, , wanted)                           \
    CONVERT(SD_INT32, int32_t, , wanted)                           \
    CONVERT(SD_INT64, int64_t, , wanted)                           \
    CONVERT(SD_UINT8, uint8_t, , wanted)                           \
    CONVERT(SD_UINT16, uint16_t, , wanted)                         \
    CONVERT(SD_UINT32, uint32_t, , wanted)                         \
    CONVERT(SD_UINT64, uint64_t, , wanted)                         \
    CONVERT(SD_BOOL, uint8_t, !!, wanted)                          \
    CONVERT(SD_FLOAT8_E4M3FN, uint8_t, sd_from_e4m3fn, wanted)     \
    CONVERT(SD_FLOAT8_E5M2, uint8_t, sd_from_e5m2, wanted)         \
    CONVERT(SD_FLOAT8_E4M3FNUZ, uint8_t, sd_from_e4m3fnuz, wanted) \
    CONVERT(SD_FLOAT8_E5M2FNUZ, uint8_t, sd_from_e5m2fnuz, wanted) \
    CONVERT(SD_FLOAT8_E8M0FNU, uint8_t, sd_from_e8m0fnu, wanted)   \
    CONVERT(SD_FLOAT8_E5M3FNU, uint8_t, sd_from_e5m3fnu, wanted)

LOOP to_floats_loop(sd_dtype dtype, const void *input, size_t count, float *restrict output)
{
    switch (dtype) {
        CONVERT_ANY(float)
    default:
        memset(output, 0, count * sizeof *output);
    }
}
FASTEST(to_floats, (sd_dtype dtype, const void *input, size_t count, float *output), dtype, input,
        count, output)

void sd_to_floats(sd_dtype dtype, const void *input, size_t count, float *output)
{
    to_floats(dtype, input, count, output);
}

const void *sd_as_floats(sd_dtype dtype, const void *input, size_t count, float *room)
{
    if (dtype == SD_FLOAT32)
        return input;
    if (dtype == SD_FLOAT64 || !sd_dtype_is(dtype, SD_FAMILY_FLOAT))
        return NULL;
    to_floats(dtype, input, count, room);
    return room;
}

LOOP to_doubles_loop(sd_dtype dtype, const void *input, size_t count, double *restrict output)
{
    switch (dtype) {
        CONVERT_ANY(double)
    default:
        memset(output, 0, count * sizeof *output);
    }
}
FASTEST(to_doubles, (sd_dtype dtype, const void *input, size_t count, double *output), dtype, input,
        count, output)

void sd_to_doubles(sd_dtype dtype, const void *input, size_t count, double *output)
{
    to_doubles(dtype, input, count, output);
}
