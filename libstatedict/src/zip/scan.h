/* Reads a zip file's structures where they lie, without the help of its directory. Finding
 * something else than was hoped for is no failure. */
#ifndef SD_ZIP_SCAN_H
#define SD_ZIP_SCAN_H

#include "zip/archive.h"

/* The first failure sticks; after it, nothing more is found. */
typedef struct sd_zip_scan {
    const sd_source *source;
    sd_arena *names;
    sd_error *err;
    sd_status status;
} sd_zip_scan;

/* A record as its local header and its descriptor tell it. */
typedef struct sd_zip_local {
    sd_zip_record record;
    bool closed;  /* its size and CRC are known, and the file holds that much */
    uint64_t end; /* of its descriptor, once it is closed */
} sd_zip_local;

/* A little-endian number. What lies past the end of the file reads as zeros. */
uint64_t sd_zip_scan_number(sd_zip_scan *scan, uint64_t offset, size_t width);

/* The offset of the next local header, central entry or end record; else the file's size. */
uint64_t sd_zip_scan_next(sd_zip_scan *scan, uint64_t from);

/* The last offset from first to last at which this signature starts; UINT64_MAX if there is none.
 */
uint64_t sd_zip_scan_back(sd_zip_scan *scan, uint32_t magic, uint64_t first, uint64_t last);

/* Each is false if no such thing starts at offset. A header that has the sizes is closed. */
bool sd_zip_scan_local(sd_zip_scan *scan, uint64_t offset, sd_zip_local *local);
bool sd_zip_scan_entry(sd_zip_scan *scan, uint64_t offset, sd_zip_record *entry, uint64_t *end);

/* Whether an end record lies at offset. It gives where that says that its directory ends. */
bool sd_zip_scan_ending(sd_zip_scan *scan, uint64_t offset, uint64_t *directory_end);

/* Whether an end record lies at offset, and the directory that it names ends there. */
bool sd_zip_scan_end(sd_zip_scan *scan, uint64_t offset);

/* Closes a stored record if a descriptor follows this many bytes of it. */
void sd_zip_close_at(sd_zip_scan *scan, sd_zip_local *local, uint64_t size);

/* The same at the first descriptor that names its own distance from the start of the data. */
void sd_zip_close_anywhere(sd_zip_scan *scan, sd_zip_local *local);

/* Whether a record's header, and its descriptor if it has one, agree with the directory. */
bool sd_zip_scan_listed(sd_zip_scan *scan, const sd_zip_record *listed, sd_zip_local *local);

/* False if the range does not lie within the file. */
bool sd_zip_scan_crc(sd_zip_scan *scan, uint64_t offset, uint64_t size, uint32_t *crc);

#endif
