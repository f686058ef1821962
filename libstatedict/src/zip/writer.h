/* Writes stored, aligned records in the layout of PyTorch's own writer. Failures stick in the sink.
 */
#ifndef SD_ZIP_WRITER_H
#define SD_ZIP_WRITER_H

#include "io/sink.h"
#include "zip/layout.h"

enum { SD_ZIP_LARGEST_ALIGNMENT = 32768 }; /* the padding's length has 16 bits */

/* Set the first three fields, and start if the sink has other bytes first. Zero the rest. */
typedef struct sd_zip_writer {
    sd_sink *sink;
    sd_text folder;   /* goes before every name, with a slash */
    size_t alignment; /* a power of two */
    uint64_t start;   /* the position from which its offsets count */
    sd_buffer directory;
    uint64_t count;
} sd_zip_writer;

/* Makes room in the directory. */
void sd_zip_expect_records(sd_zip_writer *zip, size_t count);

/* The record's name is the two parts joined. */
void sd_zip_add_bytes(sd_zip_writer *zip, const char *name_start, sd_text name_end, sd_bytes *bytes,
                      size_t swap_width);
void sd_zip_add_text(sd_zip_writer *zip, const char *name, sd_text content);

/* The three end records. */
typedef struct sd_zip_ending {
    uint8_t bytes[SD_ZIP_END64_SIZE + SD_ZIP_LOCATOR_SIZE + SD_ZIP_END_SIZE];
} sd_zip_ending;

/* Those that lie at position, for a directory of count entries in size bytes at offset. */
sd_zip_ending sd_zip_make_ending(uint64_t position, uint64_t offset, uint64_t size, uint64_t count);

/* Writes the directory and frees the writer. comment is NULL, or that of another archive. */
void sd_zip_finish(sd_zip_writer *zip, sd_bytes *comment);

#endif
