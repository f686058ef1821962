/* Finds the LFs in a record that have lost their CR, by the record's CRC.
 *
 * Every choice is tried, and counts only if no other matches too. If lost CRs are all the damage,
 * the match is therefore the original. If there is other damage too, a choice matches by chance
 * with odds of one in 2^32, so records with more than 2^22 choices are not searched: that leaves
 * one in a thousand at worst. */
#ifndef SD_ZIP_RETURNS_H
#define SD_ZIP_RETURNS_H

#include "base/memory.h"
#include "io/bytes.h"

typedef enum sd_search_result {
    SD_SEARCH_OPEN,     /* there are too many choices, or several match */
    SD_SEARCH_FOUND,    /* one matches */
    SD_SEARCH_DISPROVED /* none does */
} sd_search_result;

/* One file's searches, which share a limit on their work. A zeroed one is ready. */
typedef struct sd_return_search {
    uint64_t steps;
    SD_VECTOR(uint64_t) places; /* each search adds its CRs' offsets in the bytes, in order */
} sd_return_search;

/* The bytes lack missing CRs, and have the CRC of the whole. */
sd_status sd_find_returns(sd_search_result *result, sd_return_search *search, sd_bytes *bytes,
                          uint64_t missing, sd_error *err);

/* The same for deflated data, whose CRC is that of the size bytes that it unpacks to. */
sd_status sd_find_return_in_deflated(sd_search_result *result, sd_return_search *search,
                                     sd_bytes *bytes, uint64_t size, sd_error *err);

/* Deflated records are mended in memory, and so only up to this size. */
enum { SD_LARGEST_MENDED_DEFLATE = 256 << 20 };

/* Whether packed unpacks to exactly size bytes with this CRC, which are then in output. */
sd_status sd_unpacks_to(bool *matches, sd_text packed, void *output, size_t size, uint32_t crc,
                        sd_error *err);

#endif
