/* What the library knows of each element type. */
#ifndef SD_NUMERIC_DTYPE_H
#define SD_NUMERIC_DTYPE_H

#include "base/text.h"

#include <statedict/dtype.h>

typedef enum sd_family {
    SD_FAMILY_FLOAT,
    SD_FAMILY_COMPLEX,
    SD_FAMILY_INTEGER,
    SD_FAMILY_QUANTIZED,
    SD_FAMILY_OPAQUE, /* an element is not one number */
} sd_family;

typedef struct sd_dtype_info {
    const char *name;
    const char *class_stem; /* "Float" for torch.FloatStorage; NULL if it uses UntypedStorage */
    uint8_t size;
    uint8_t family;
    uint8_t scalar;   /* the plain dtype of its numbers: a complex's half, a quantized's integer */
    uint8_t per_byte; /* elements in a byte if there are several, else 0 */
} sd_dtype_info;

/* That of SD_DTYPE_NONE, with size 0, for an invalid dtype. */
const sd_dtype_info *sd_dtype_describe(sd_dtype dtype);

static inline bool sd_dtype_is(sd_dtype dtype, sd_family family)
{
    return sd_dtype_describe(dtype)->family == family;
}

sd_dtype sd_dtype_named(sd_text name);

/* From a class name such as "FloatStorage", given the suffix "Storage". */
sd_dtype sd_dtype_of_class(sd_text name, const char *suffix);

/* The bytes that change places when the byte order does. */
uint8_t sd_dtype_swap_width(sd_dtype dtype);

#endif
