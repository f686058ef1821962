/* A file format is a table. Nothing above this layer knows one format from another. */
#ifndef SD_FORMATS_FORMAT_H
#define SD_FORMATS_FORMAT_H

#include "checkpoint/checkpoint.h"
#include "io/output.h"
#include "io/sink.h"

/* How much of a file's start a probe sees, if the file is that long. */
enum { SD_HEAD_SIZE = 1024 };

/* Holds the name of any file within a folder. */
enum { SD_NAME_SIZE = 256 };

/* One save in progress. */
typedef struct sd_saving {
    const sd_checkpoint *checkpoint;
    const char *path;
    sd_save_options options;
    sd_work work;
    sd_output output;
    sd_sink sink;
    bool is_to_folder; /* the caller named only that, so companions are copied */
    bool lacks_folder; /* in a dry run, which does not create it */
} sd_saving;

typedef struct sd_format_ops {
    sd_format format;
    const char *name;
    bool (*probe)(sd_text head, uint64_t size); /* NULL if another format opens it */
    /* For a format that spans a folder: names the file in it that read() starts from, such as an
     * index. It leaves entry empty if the folder is not its own. May be NULL. */
    sd_status (*find_entry)(char entry[SD_NAME_SIZE], const char *folder,
                            const sd_folder_list *files, sd_error *err);
    /* Adds what source holds to the checkpoint's graph and storages. NULL for a set of ranks, which
     * has no one file to start from. */
    sd_status (*read)(sd_node **root, sd_checkpoint *checkpoint, sd_source *source, sd_error *err);
    /* Makes every check, then fills the sink that sd_saving_start() gives. NULL if read-only. */
    sd_status (*write)(sd_saving *saving, sd_error *err);
    /* Brings the checkpoint's own file, open for writing as fd, up to date without touching tensor
     * data. Where that would not do, it writes nothing and leaves *patched false. May be NULL. */
    sd_status (*patch)(bool *patched, sd_saving *saving, int fd, sd_error *err);
} sd_format_ops;

extern const sd_format_ops sd_zip_format;
extern const sd_format_ops sd_legacy_format;
extern const sd_format_ops sd_dcp_format;
extern const sd_format_ops sd_tar_format;
extern const sd_format_ops sd_pickle_format;
extern const sd_format_ops sd_torchscript_format;
extern const sd_format_ops sd_safetensors_format;
extern const sd_format_ops sd_sharded_zip_format;
extern const sd_format_ops sd_sharded_safetensors_format;
extern const sd_format_ops sd_listing_format;
extern const sd_format_ops sd_ranks_format;
extern const sd_format_ops sd_deepspeed_format;

/* NULL for a format that does not exist. */
const sd_format_ops *sd_find_format(sd_format format);

/* The format of a file that starts so; NULL if there is none. */
const sd_format_ops *sd_format_of_head(sd_text head, uint64_t size);

/* Reads the start of a source, or of its part from offset on, into room. */
sd_status sd_read_head(sd_text *head, char room[SD_HEAD_SIZE], const sd_source *source,
                       uint64_t offset, sd_error *err);

/* Recognises a source by its content, or says what it is instead of a checkpoint. */
sd_status sd_probe(const sd_format_ops **format, const sd_source *source, sd_error *err);

/* Asks each format for the file in a folder to start from. entry is empty if none knows one. */
sd_status sd_probe_folder(char entry[SD_NAME_SIZE], const char *folder, const sd_folder_list *files,
                          sd_error *err);

/* Whether a file's name says that it is a checkpoint. */
bool sd_is_checkpoint_name(sd_text name);

/* Opens the file that folder, which may be empty, and name spell together. */
sd_status sd_open_within(sd_source **out, const sd_checkpoint *checkpoint, sd_text folder,
                         sd_text name, sd_error *err);

/* Opens a file that index names, relative to the folder that index lies in. A name that is absolute
 * or has a ".." is refused. */
sd_status sd_open_sibling(sd_source **out, const sd_checkpoint *checkpoint, const sd_source *index,
                          sd_text name, sd_error *err);

/* Reads one of the many files of a whole as a checkpoint of its own, which must be from torch.save
 * or safetensors. Free *out afterwards, whatever the result. */
sd_status sd_read_file_of(sd_checkpoint **out, const sd_checkpoint *whole, sd_source *source,
                          sd_error *err);

/* Fails for one data file of a distributed checkpoint, which would pass for a damaged zip. */
sd_status sd_refuse_fragment(const char *name, sd_error *err);

/* Each says what a file or folder is that no format took. */
sd_status sd_fail_foreign(sd_error *err, const char *name, sd_text head);
sd_status sd_fail_foreign_folder(sd_error *err, const char *folder, const sd_folder_list *files);

/* Keeps what follows the checkpoint in its file, from offset on, as an attachment. */
sd_status sd_keep_rest(sd_checkpoint *checkpoint, sd_source *source, uint64_t offset,
                       sd_error *err);

/* Adds the unread parts of one checkpoint to another's. */
sd_status sd_copy_unread(sd_checkpoint *to, const sd_checkpoint *from, sd_error *err);

/* Where the bytes that sd_keep_rest() kept begin; the size of the source if there are none. */
uint64_t sd_rest_offset(const sd_checkpoint *checkpoint);

/* sd_checkpoint_open() that goes on past damage where the format can; see formats/shared/salvage.h.
 * Malformed tensors stay, with their faults. *format is set once it is known, also on failure. */
sd_status sd_open_to_salvage(sd_checkpoint **out, sd_format *format, const char *path,
                             const sd_open_options *options, struct sd_salvage *salvage,
                             sd_error *err);

/* Recognises the tensors and other values of a checkpoint whose root was just read. */
sd_status sd_finish_reading(sd_checkpoint *checkpoint, sd_error *err);

/* Creates the output, for a file with data_size bytes of tensors. NULL in a dry run. A failure
 * sticks in the sink. */
sd_sink *sd_saving_start(sd_saving *saving, uint64_t data_size, sd_error *err);

/* Has a format write one file, and leaves it in saving->output to be committed. */
sd_status sd_saving_write(sd_saving *saving, const sd_format_ops *format, sd_error *err);

/* For formats that hold one flat dict: fails unless the root is a dict. */
sd_status sd_saving_require_dict(const sd_saving *saving, sd_error *err);

/* Tells the caller of a file that has taken its name. */
void sd_saving_written(const sd_saving *saving, const char *path);

void sd_saving_notice(const sd_saving *saving, const char *format, ...) SD_PRINTF(2);

/* Tells the caller of an attachment that the output has no place for. */
void sd_saving_leave_out(const sd_saving *saving, const sd_attachment *attachment);

#endif
