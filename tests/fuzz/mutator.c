/* A random change to a zip or tar file nearly always breaks a checksum, and the reader stops there.
 * So most mutants get theirs mended. */
#include "base/memory.h"

#include <stdio.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

/* A CRC of 0 means that there is none to check. */
static void clear_zip_checksums(uint8_t *data, size_t size)
{
    enum { CRC_AT = 16, CRC_SIZE = 4 };
    uint8_t *end = data + size;
    for (uint8_t *at = data; (at = memmem(at, (size_t)(end - at), "PK\1\2", 4)); at++) {
        if (end - at >= CRC_AT + CRC_SIZE)
            memset(at + CRC_AT, 0, CRC_SIZE);
    }
}

static void mend_tar_checksums(uint8_t *data, size_t size)
{
    enum { BLOCK = 512, SUM_AT = 148, SUM_SIZE = 8, MAGIC_AT = 257 };
    for (uint8_t *header = data; size >= BLOCK; header += BLOCK, size -= BLOCK) {
        if (memcmp(header + MAGIC_AT, "ustar", 5) != 0)
            continue;
        memset(header + SUM_AT, ' ', SUM_SIZE);
        unsigned sum = 0;
        for (size_t i = 0; i < BLOCK; i++)
            sum += header[i];
        snprintf((char *)header + SUM_AT, SUM_SIZE, "%06o", sum);
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    /* Offsets in the file stay true only while its size does. */
    bool has_offsets = size > 512 && (data[0] == 'P' || memcmp(data + 257, "ustar", 5) == 0);
    if (has_offsets && seed % 4 != 0) {
        size_t window = 64;
        LLVMFuzzerMutate(data + seed / 16 % (size - window + 1), window, window);
    } else {
        size = LLVMFuzzerMutate(data, size, capacity);
    }
    if (seed / 4 % 4 != 0) {
        clear_zip_checksums(data, size);
        mend_tar_checksums(data, size);
    }
    return size;
}
