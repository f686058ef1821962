/* Reads a zip file's directory and finds its records' bytes. libzip cannot say where a stored
 * record lies, which mapping and kernel copies need; it serves the compressed ones. */
#ifndef SD_ZIP_ARCHIVE_H
#define SD_ZIP_ARCHIVE_H

#include "base/memory.h"
#include "io/bytes.h"
#include "io/window.h"

enum { SD_ZIP_DEFLATED = 8 };

typedef struct sd_zip_record {
    sd_text name;
    uint64_t header_offset;
    uint64_t stored_size;
    uint64_t size;
    uint32_t crc;
    uint16_t method;
    uint16_t flags;
    /* These are set only for records that were salvaged. */
    uint64_t data_offset;
    const char *loss; /* why it has no usable data */
    const char *doubt;
} sd_zip_record;

typedef struct sd_zip {
    sd_source *source; /* lent */
    uint64_t directory_offset;
    uint64_t directory_size;
    uint64_t comment_offset;
    uint64_t comment_size;
    bool spans_disks; /* as a damaged directory may claim; torch.load then refuses the file */
    char *directory;  /* the records' names point into it */
    sd_zip_record *records;
    size_t count;
    struct sd_inflater *inflater;
    sd_window window; /* on the local headers of small records */
} sd_zip;

/* Call sd_zip_close() afterwards, whatever the result. */
sd_status sd_zip_open(sd_zip *zip, sd_source *source, sd_error *err);
void sd_zip_close(sd_zip *zip);

/* Frees all of the directory but the records' names, which a patch would need. */
void sd_zip_keep_only_names(sd_zip *zip);

/* Takes one central entry off rest. False if it is malformed. */
bool sd_zip_parse_entry(sd_text *rest, sd_zip_record *record);

/* Takes the numbers that are all ones from the extra field. False if it lacks one. */
bool sd_zip_apply_zip64(sd_zip_record *record, sd_text extra);

/* Of the compressed records. The others are no larger than the file. */
uint64_t sd_zip_unpacked_size(const sd_zip *zip);

/* Starts fetching the local headers that sd_zip_bytes() reads. With a cold cache, waiting for one
 * after the other would take most of the time to open a file. */
void sd_zip_prefetch_headers(const sd_zip *zip);

/* A record's content, unread. It outlives the sd_zip. Its source and offset tell it from any other
 * record's, also if it is compressed. */
sd_status sd_zip_bytes(sd_bytes **out, sd_zip *zip, size_t index, sd_error *err);

/* A record's content in memory, followed by a NUL, with its CRC checked. */
sd_status sd_zip_load(sd_source **out, sd_zip *zip, size_t index, sd_error *err);

/* The same, but a large record that is not compressed stays in the file. */
sd_status sd_zip_open_record(sd_source **out, sd_zip *zip, size_t index, sd_error *err);

sd_status sd_zip_fail_checksum(sd_error *err, const char *file, sd_text record);

#endif
