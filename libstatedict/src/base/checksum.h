/* CRC-32, as zip files record it. */
#ifndef SD_BASE_CHECKSUM_H
#define SD_BASE_CHECKSUM_H

#include <libdeflate.h>
#include <stdint.h>
#include <zlib.h>

/* Continues crc, which starts as 0. libdeflate's is over twice as fast as zlib's. */
static inline uint32_t sd_crc(uint32_t crc, const void *data, size_t size)
{
    return size > 0 ? libdeflate_crc32(crc, data, size) : crc;
}

/* The CRC of so many bytes. A zeroed one is empty. */
typedef struct sd_sum {
    uint32_t crc;
    uint64_t size;
} sd_sum;

/* Appends the next piece, which lets threads share one large record. */
static inline void sd_sum_join(sd_sum *sum, sd_sum next)
{
    sum->crc =
        sum->crc ? (uint32_t)crc32_combine(sum->crc, next.crc, (z_off_t)next.size) : next.crc;
    sum->size += next.size;
}

#endif
