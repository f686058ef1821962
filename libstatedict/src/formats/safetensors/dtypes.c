#include "formats/safetensors/safetensors.h"

static const char *const NAMES[] = {
    [SD_FLOAT32] = "F32",
    [SD_FLOAT64] = "F64",
    [SD_FLOAT16] = "F16",
    [SD_BFLOAT16] = "BF16",
    [SD_INT8] = "I8",
    [SD_INT16] = "I16",
    [SD_INT32] = "I32",
    [SD_INT64] = "I64",
    [SD_UINT8] = "U8",
    [SD_UINT16] = "U16",
    [SD_UINT32] = "U32",
    [SD_UINT64] = "U64",
    [SD_BOOL] = "BOOL",
    [SD_COMPLEX64] = "C64",
    [SD_FLOAT8_E4M3FN] = "F8_E4M3",
    [SD_FLOAT8_E5M2] = "F8_E5M2",
    [SD_FLOAT8_E4M3FNUZ] = "F8_E4M3FNUZ",
    [SD_FLOAT8_E5M2FNUZ] = "F8_E5M2FNUZ",
    [SD_FLOAT8_E8M0FNU] = "F8_E8M0",
    [SD_FLOAT4_E2M1FN_X2] = "F4", /* its shape counts numbers, where PyTorch counts pairs */
};

const char *sd_safetensors_dtype_name(sd_dtype dtype)
{
    return (size_t)dtype < SD_COUNT_OF(NAMES) ? NAMES[dtype] : NULL;
}

sd_dtype sd_safetensors_dtype(const char *name)
{
    for (size_t i = 0; i < SD_COUNT_OF(NAMES); i++) {
        if (NAMES[i] && strcmp(NAMES[i], name) == 0)
            return (sd_dtype)i;
    }
    return SD_DTYPE_NONE;
}
