/* Element types, named as in PyTorch. */
#ifndef STATEDICT_DTYPE_H
#define STATEDICT_DTYPE_H

#include <statedict/core.h>

SD_BEGIN_DECLS

typedef enum sd_dtype {
    SD_DTYPE_NONE = 0,
    SD_FLOAT32 = 1,
    SD_FLOAT64 = 2,
    SD_FLOAT16 = 3,
    SD_BFLOAT16 = 4,
    SD_INT8 = 5,
    SD_INT16 = 6,
    SD_INT32 = 7,
    SD_INT64 = 8,
    SD_UINT8 = 9,
    SD_UINT16 = 10,
    SD_UINT32 = 11,
    SD_UINT64 = 12,
    SD_BOOL = 13,
    SD_COMPLEX32 = 14,
    SD_BCOMPLEX32 = 15,
    SD_COMPLEX64 = 16,
    SD_COMPLEX128 = 17,
    SD_FLOAT8_E4M3FN = 18,
    SD_FLOAT8_E5M2 = 19,
    SD_FLOAT8_E4M3FNUZ = 20,
    SD_FLOAT8_E5M2FNUZ = 21,
    SD_FLOAT8_E8M0FNU = 22,
    SD_FLOAT4_E2M1FN_X2 = 23, /* one element is a pair of numbers */
    SD_QINT8 = 24,
    SD_QUINT8 = 25,
    SD_QINT32 = 26,
    SD_QUINT4X2 = 27, /* two elements to a byte */
    SD_QUINT2X4 = 28, /* four elements to a byte */
    SD_BITS8 = 29,
    SD_BITS16 = 30,
    SD_BITS1X8 = 31,
    SD_BITS2X4 = 32,
    SD_BITS4X2 = 33,
    SD_FLOAT8_E5M3FNU = 34
} sd_dtype;

/* "float32" and so on; NULL if dtype is none of the above. */
SD_API const char *sd_dtype_name(sd_dtype dtype);

/* SD_DTYPE_NONE if the name is unknown. */
SD_API sd_dtype sd_dtype_from_name(const char *name);

/* Bytes per element, as PyTorch's itemsize; 0 if dtype is none of the above. */
SD_API size_t sd_dtype_size(sd_dtype dtype);

SD_END_DECLS

#endif
