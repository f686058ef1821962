#include "numeric/dtype.h"

#include "base/memory.h"

static const sd_dtype_info DTYPES[] = {
    [SD_DTYPE_NONE] = {NULL, NULL, 0, SD_FAMILY_OPAQUE, SD_DTYPE_NONE, 0},
    [SD_FLOAT32] = {"float32", "Float", 4, SD_FAMILY_FLOAT, SD_FLOAT32, 0},
    [SD_FLOAT64] = {"float64", "Double", 8, SD_FAMILY_FLOAT, SD_FLOAT64, 0},
    [SD_FLOAT16] = {"float16", "Half", 2, SD_FAMILY_FLOAT, SD_FLOAT16, 0},
    [SD_BFLOAT16] = {"bfloat16", "BFloat16", 2, SD_FAMILY_FLOAT, SD_BFLOAT16, 0},
    [SD_INT8] = {"int8", "Char", 1, SD_FAMILY_INTEGER, SD_INT8, 0},
    [SD_INT16] = {"int16", "Short", 2, SD_FAMILY_INTEGER, SD_INT16, 0},
    [SD_INT32] = {"int32", "Int", 4, SD_FAMILY_INTEGER, SD_INT32, 0},
    [SD_INT64] = {"int64", "Long", 8, SD_FAMILY_INTEGER, SD_INT64, 0},
    [SD_UINT8] = {"uint8", "Byte", 1, SD_FAMILY_INTEGER, SD_UINT8, 0},
    [SD_UINT16] = {"uint16", NULL, 2, SD_FAMILY_INTEGER, SD_UINT16, 0},
    [SD_UINT32] = {"uint32", NULL, 4, SD_FAMILY_INTEGER, SD_UINT32, 0},
    [SD_UINT64] = {"uint64", NULL, 8, SD_FAMILY_INTEGER, SD_UINT64, 0},
    [SD_BOOL] = {"bool", "Bool", 1, SD_FAMILY_INTEGER, SD_BOOL, 0},
    [SD_COMPLEX32] = {"complex32", NULL, 4, SD_FAMILY_COMPLEX, SD_FLOAT16, 0},
    [SD_BCOMPLEX32] = {"bcomplex32", NULL, 4, SD_FAMILY_COMPLEX, SD_BFLOAT16, 0},
    [SD_COMPLEX64] = {"complex64", "ComplexFloat", 8, SD_FAMILY_COMPLEX, SD_FLOAT32, 0},
    [SD_COMPLEX128] = {"complex128", "ComplexDouble", 16, SD_FAMILY_COMPLEX, SD_FLOAT64, 0},
    [SD_FLOAT8_E4M3FN] = {"float8_e4m3fn", NULL, 1, SD_FAMILY_FLOAT, SD_FLOAT8_E4M3FN, 0},
    [SD_FLOAT8_E5M2] = {"float8_e5m2", NULL, 1, SD_FAMILY_FLOAT, SD_FLOAT8_E5M2, 0},
    [SD_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", NULL, 1, SD_FAMILY_FLOAT, SD_FLOAT8_E4M3FNUZ, 0},
    [SD_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", NULL, 1, SD_FAMILY_FLOAT, SD_FLOAT8_E5M2FNUZ, 0},
    [SD_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", NULL, 1, SD_FAMILY_FLOAT, SD_FLOAT8_E8M0FNU, 0},
    [SD_FLOAT8_E5M3FNU] = {"float8_e5m3fnu", NULL, 1, SD_FAMILY_FLOAT, SD_FLOAT8_E5M3FNU, 0},
    [SD_FLOAT4_E2M1FN_X2] = {"float4_e2m1fn_x2", NULL, 1, SD_FAMILY_OPAQUE, SD_UINT8, 0},
    [SD_QINT8] = {"qint8", "QInt8", 1, SD_FAMILY_QUANTIZED, SD_INT8, 0},
    [SD_QUINT8] = {"quint8", "QUInt8", 1, SD_FAMILY_QUANTIZED, SD_UINT8, 0},
    [SD_QINT32] = {"qint32", "QInt32", 4, SD_FAMILY_QUANTIZED, SD_INT32, 0},
    [SD_QUINT4X2] = {"quint4x2", "QUInt4x2", 1, SD_FAMILY_QUANTIZED, SD_UINT8, 2},
    [SD_QUINT2X4] = {"quint2x4", "QUInt2x4", 1, SD_FAMILY_QUANTIZED, SD_UINT8, 4},
    [SD_BITS8] = {"bits8", NULL, 1, SD_FAMILY_OPAQUE, SD_UINT8, 0},
    [SD_BITS16] = {"bits16", NULL, 2, SD_FAMILY_OPAQUE, SD_UINT16, 0},
    [SD_BITS1X8] = {"bits1x8", NULL, 1, SD_FAMILY_OPAQUE, SD_UINT8, 0},
    [SD_BITS2X4] = {"bits2x4", NULL, 1, SD_FAMILY_OPAQUE, SD_UINT8, 0},
    [SD_BITS4X2] = {"bits4x2", NULL, 1, SD_FAMILY_OPAQUE, SD_UINT8, 0},
};

const sd_dtype_info *sd_dtype_describe(sd_dtype dtype)
{
    return &DTYPES[(size_t)dtype < SD_COUNT_OF(DTYPES) ? dtype : SD_DTYPE_NONE];
}

sd_dtype sd_dtype_named(sd_text name)
{
    for (size_t i = 1; i < SD_COUNT_OF(DTYPES); i++) {
        if (sd_text_is(name, DTYPES[i].name))
            return (sd_dtype)i;
    }
    return SD_DTYPE_NONE;
}

sd_dtype sd_dtype_of_class(sd_text name, const char *suffix)
{
    if (!sd_text_ends(name, suffix))
        return SD_DTYPE_NONE;
    name.size -= strlen(suffix);
    for (size_t i = 1; i < SD_COUNT_OF(DTYPES); i++) {
        if (DTYPES[i].class_stem && sd_text_is(name, DTYPES[i].class_stem))
            return (sd_dtype)i;
    }
    return SD_DTYPE_NONE;
}

uint8_t sd_dtype_swap_width(sd_dtype dtype)
{
    return (uint8_t)sd_dtype_size(sd_dtype_describe(dtype)->scalar);
}

const char *sd_dtype_name(sd_dtype dtype)
{
    return sd_dtype_describe(dtype)->name;
}

sd_dtype sd_dtype_from_name(const char *name)
{
    return name ? sd_dtype_named(sd_text_of(name)) : SD_DTYPE_NONE;
}

size_t sd_dtype_size(sd_dtype dtype)
{
    return sd_dtype_describe(dtype)->size;
}
