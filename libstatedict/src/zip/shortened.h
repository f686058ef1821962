/* Finds the records of a zip in which each CR LF may have become LF. Every offset in it is then too
 * large, so its structures are sought backwards from where they should be. */
#ifndef SD_ZIP_SHORTENED_H
#define SD_ZIP_SHORTENED_H

#include "zip/scan.h"

typedef struct sd_shortened_record {
    sd_zip_record listed; /* as it was saved */
    uint64_t header;      /* these three are as the file is now */
    uint64_t start;
    uint64_t size;
} sd_shortened_record;

typedef struct sd_shortened_zip {
    SD_VECTOR(sd_shortened_record)
    records;           /* in the order of the file; none if it is no such zip */
    uint64_t missing;  /* bytes, in all */
    bool entry_mended; /* a directory entry is whole only with a CR */
    bool has_comment;
} sd_shortened_zip;

/* Whether the file ends in a zip's end record whose directory is not where it says. */
bool sd_zip_is_displaced(sd_zip_scan *scan);

/* The caller frees zip->records.items. A failure is left in the scan. */
void sd_zip_find_shortened(sd_shortened_zip *zip, sd_zip_scan *scan);

#endif
