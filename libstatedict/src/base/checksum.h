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

/* The CRC of two pieces in a row, which lets threads share one large record. */
static inline uint32_t sd_crc_join(uint32_t first, uint32_t second, uint64_t second_size)
{
    return first ? (uint32_t)crc32_combine(first, second, (z_off_t)second_size) : second;
}

#endif
