/* A file format is a table. Nothing above this layer knows one format from another. */
#ifndef SD_FORMATS_FORMAT_H
#define SD_FORMATS_FORMAT_H

#include "base/output.h"
#include "base/sink.h"
#include "model/checkpoint.h"

/* How much of a file's start a probe sees, if the file is that long. */
enum { SD_HEAD_SIZE = 1024 };

/* One save in progress. */
typedef struct sd_saving {
    const sd_checkpoint *checkpoint;
    const char *path;
    sd_save_options options;
    sd_work work;
    sd_output output;
    sd_sink sink;
} sd_saving;

typedef struct sd_format_ops {
    sd_format format;
    const char *name;
    bool (*probe)(sd_text head, uint64_t size);
    /* Adds what source holds to the checkpoint's graph and storages. */
    sd_status (*read)(sd_node **root, sd_checkpoint *checkpoint, sd_source *source, sd_error *err);
    /* Makes every check, then fills the sink that sd_saving_start() gives. NULL if read-only. */
    sd_status (*write)(sd_saving *saving, sd_error *err);
} sd_format_ops;

extern const sd_format_ops sd_zip_format;
extern const sd_format_ops sd_legacy_format;

/* NULL for a format that does not exist. */
const sd_format_ops *sd_find_format(sd_format format);

/* Recognises a source by its content, or says what it is instead of a checkpoint. */
sd_status sd_probe(const sd_format_ops **format, const sd_source *source, sd_error *err);

/* Says what a file is that no format took. */
sd_status sd_fail_foreign(sd_error *err, const char *name, sd_text head);

/* Recognises the tensors and other values of a checkpoint whose root was just read. */
sd_status sd_finish_reading(sd_checkpoint *checkpoint, sd_error *err);

/* Creates the output, for a file with data_size bytes of tensors. NULL in a dry run. A failure
 * sticks in the sink. */
sd_sink *sd_saving_start(sd_saving *saving, uint64_t data_size, sd_error *err);

void sd_saving_notice(const sd_saving *saving, const char *format, ...) SD_PRINTF(2);

/* Tells the caller of an attachment that the output has no place for. */
void sd_saving_leave_out(const sd_saving *saving, const sd_attachment *attachment);

#endif
