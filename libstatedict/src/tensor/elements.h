/* The one way to a tensor's values: row-major, in native byte order and in bounded memory,
 * whatever lies behind. Comparing, hashing, converting and copying out all use it. */
#ifndef SD_TENSOR_ELEMENTS_H
#define SD_TENSOR_ELEMENTS_H

#include "base/work.h"
#include "tensor/tensor.h"

typedef struct sd_elements {
    const sd_tensor *tensor;
    sd_cursor cursor;
    uint64_t position; /* like end, in bytes of the row-major copy */
    uint64_t end;
    uint8_t *tile; /* scattered elements are collected ahead, many at a time */
    uint64_t tile_start;
    uint64_t tile_end;
} sd_elements;

/* Starts on the bytes from start to end, which lie between elements. */
sd_elements sd_elements_open(const sd_tensor *tensor, uint64_t start, uint64_t end);

/* Gives the next size bytes, a whole number of elements. */
sd_status sd_elements_next(sd_elements *elements, void *buffer, size_t size, sd_error *err);

/* Goes on from another position before the end. */
void sd_elements_seek(sd_elements *elements, uint64_t position);

void sd_elements_close(sd_elements *elements);

/* The most memory that reading this tensor allocates. */
size_t sd_elements_memory(const sd_tensor *tensor);

/* Whether threads gain from reading different parts of it at once. */
bool sd_elements_divisible(const sd_tensor *tensor);

/* Has the CRC of what is read added up in *sum, if the tensor is all of a storage in order and that
 * has yet to be checked. */
void sd_elements_sum_into(sd_elements *elements, sd_sum *sum);

/* Call it after reading size bytes of a tensor. Once as much has been read as its storage holds, it
 * checks the CRC: by the sum if that covers the storage, and else in a pass of its own. */
sd_status sd_check_when_read(const sd_tensor *tensor, uint64_t size, sd_sum sum, sd_error *err);

/* It checks the CRC too. block has SD_BLOCK_SIZE bytes. */
sd_status sd_elements_hash(const sd_tensor *tensor, void *block, sd_work *work,
                           uint8_t digest[SD_SHA256_SIZE], sd_error *err);

/* Whether two tensors agree in dtype, shape and every bit. It checks no CRC. */
sd_status sd_same_elements(bool *same, const sd_tensor *a, const sd_tensor *b, sd_error *err);

/* The bytes that the file holds for a tensor with data: its storage, or a sparse one's values. */
uint64_t sd_stored_size(const sd_tensor *tensor);

/* Fails for a tensor that sd_count_expansion() marked. */
sd_status sd_check_expansion(const sd_tensor *tensor, sd_error *err);

#endif
