/* Checks the records of zip files by their directories, whatever a reader made of them. */
#ifndef SD_QUERY_RECORDS_H
#define SD_QUERY_RECORDS_H

#include "view/reach.h"

typedef SD_VECTOR(sd_source *) sd_sources;

/* Lends the files that were read as torch.save's zip or as TorchScript. False if memory ran out. */
bool sd_zip_files(sd_sources *files, const sd_checkpoint *checkpoint);

typedef struct sd_checked_record {
    const sd_source *file;
    sd_text name;
    bool has_crc;
    bool damaged;
} sd_checked_record;

/* Start it with work, if any, and zeros. */
typedef struct sd_record_check {
    const sd_work_options *work;
    SD_VECTOR(sd_checked_record) records;
    sd_map passed_over; /* by the file and offset of their data */
    sd_arena arena;
} sd_record_check;

/* Spares the record that these bytes are, since the caller checks it. False if memory ran out. */
bool sd_record_check_pass_over(sd_record_check *check, const sd_bytes *bytes);

/* Reads the file's other records, and adds them to check->records. The file must outlive those. */
sd_status sd_record_check_run(sd_record_check *check, sd_source *file, sd_error *err);

void sd_record_check_free(sd_record_check *check);

#endif
