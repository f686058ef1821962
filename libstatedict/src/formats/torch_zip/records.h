/* The records in a checkpoint's folder, by name. As in PyTorch, letter case does not matter. */
#ifndef SD_FORMATS_TORCH_ZIP_RECORDS_H
#define SD_FORMATS_TORCH_ZIP_RECORDS_H

#include "base/map.h"
#include "zip/archive.h"

typedef struct sd_records {
    sd_zip zip;
    sd_text folder; /* with its slash; empty if the records lie at the top */
    sd_map by_name; /* in lower case and without the folder */
    bool *taken;    /* by index in zip */
    size_t next;    /* the entry of by_name after the one taken last */
    sd_arena names;
    /* In a salvage: */
    const char *absence; /* the reason to give for a storage without a record */
    bool mended;         /* damage to the structure has been noted */
    bool as_listed;      /* zip is the file's own directory */
    sd_source *restored; /* the records' data, if the file's line ends were converted */
} sd_records;

/* Call sd_records_close() afterwards, whatever the result. */
sd_status sd_records_open(sd_records *records, sd_source *source, sd_error *err);

/* The part of opening that follows once zip is read. */
sd_status sd_records_index(sd_records *records, sd_error *err);

void sd_records_close(sd_records *records);

/* The index in zip of the record whose name is the two parts joined, which then counts as taken.
 * SD_ABSENT if there is none. */
size_t sd_records_take(sd_records *records, const char *name_start, sd_text name_end);

/* Whether a record holds content: it is no folder entry, and no desktop's bookkeeping. */
bool sd_record_has_content(const sd_zip_record *record);

#endif
