/* safetensors: one flat dict of row-major, little-endian tensors, without devices or checksums.
 *
 *     u64 N
 *     N bytes of JSON   {"__metadata__": {TEXT: TEXT},
 *                        KEY: {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}
 *     the data          which the offsets cover exactly, without holes or sharing */
#ifndef SD_FORMATS_SAFETENSORS_H
#define SD_FORMATS_SAFETENSORS_H

#include "formats/format.h"

#define SD_SAFETENSORS_NOTES "__metadata__"

enum { SD_SAFETENSORS_LONGEST_HEADER = 100000000 };

/* "F32" and so on; NULL for a dtype that the format lacks. */
const char *sd_safetensors_dtype_name(sd_dtype dtype);
sd_dtype sd_safetensors_dtype(const char *name);

bool sd_safetensors_can_hold(const sd_node *key, const sd_node *value);

sd_status sd_safetensors_write(sd_saving *saving, sd_error *err);

#endif
