/* Transposes a matrix in memory. */
#ifndef SD_NUMERIC_TRANSPOSE_H
#define SD_NUMERIC_TRANSPOSE_H

#include <stddef.h>
#include <stdint.h>

typedef struct sd_transposition {
    size_t rows; /* like columns, of the input */
    size_t columns;
    size_t width;       /* of an element */
    size_t from_stride; /* in bytes, from one row to the next */
    size_t to_stride;
} sd_transposition;

void sd_transpose(const sd_transposition *shape, const uint8_t *from, uint8_t *to);

#endif
