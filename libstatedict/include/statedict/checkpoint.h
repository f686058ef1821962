/* Open, build, check and save checkpoints. A checkpoint is all that a file holds: a description,
 * which is a graph of values, and the storages behind its tensors.
 *
 * Several functions take a selection: keys and positions joined by "/", such as "state_dict" or
 * "models/0/ema". NULL or "" selects the whole. A wrong one gives SD_ERR_NOT_FOUND, and the error's
 * advice lists those that exist. */
#ifndef STATEDICT_CHECKPOINT_H
#define STATEDICT_CHECKPOINT_H

#include <statedict/omission.h>

SD_BEGIN_DECLS

typedef struct sd_checkpoint sd_checkpoint;

typedef enum sd_format {
    SD_FORMAT_NONE = 0,   /* built in memory; when saving, chosen by the file's name */
    SD_FORMAT_ZIP = 1,    /* torch.save since PyTorch 1.6 */
    SD_FORMAT_LEGACY = 2, /* torch.save before PyTorch 1.6 */
    SD_FORMAT_SAFETENSORS = 3,
    SD_FORMAT_SHARDED_ZIP = 4, /* files from torch.save, and their index */
    SD_FORMAT_SHARDED_SAFETENSORS = 5,
    SD_FORMAT_DCP = 6,         /* a torch.distributed.checkpoint folder */
    SD_FORMAT_TAR = 7,         /* torch.save until early 2017; read only */
    SD_FORMAT_PICKLE = 8,      /* pickle.dump of tensors; read only */
    SD_FORMAT_TORCHSCRIPT = 9, /* the state dict of a torch.jit.save archive; read only */
    SD_FORMAT_LISTING = 10,    /* the JSON of sd_listing_write(), which has no tensor data */
    SD_FORMAT_RANKS = 11,      /* a file from each rank, merged; read only */
    SD_FORMAT_DEEPSPEED = 12   /* ZeRO's files or a universal checkpoint, merged; read only */
} sd_format;

/* "zip" and so on; NULL for SD_FORMAT_NONE. */
SD_API const char *sd_format_name(sd_format format);

/* SD_FORMAT_NONE if the name is unknown. */
SD_API sd_format sd_format_from_name(const char *name);

/* A limit of 0 means its default. */
typedef struct sd_open_options {
    size_t struct_size;
    uint64_t max_pickle_size; /* bytes of description; default 4 GiB, less if compressed */
    uint64_t max_depth;       /* levels of nesting that are listed or compared; default 2,000 */
    uint64_t max_paths;       /* listed or compared; default 5,000,000 more than it has values */
    uint64_t max_inflation;   /* bytes unpacked beyond 100 times the file's size; default 1 GiB */
    uint64_t max_expansion;   /* bytes by which views exceed their storages; default 16 GiB */
    bool no_mapping;          /* never map the file; sd_tensor_data() then gives NULL */
    /* One of several checkpoints in an archive, folder or file: its name, or the number of a save
     * such as "2". NULL opens the usual one. It must outlive only the call. */
    const char *member;
} sd_open_options;

/* Reads the description, recognising the format by content. No tensor data is read until it is
 * asked for, so the file stays open while anything taken from the checkpoint lives.
 *
 * path may name a folder, a pipe, or with "-" the standard input. Piped or compressed input is
 * first copied to a temporary file in $TMPDIR, or else /var/tmp.
 *
 * The files of a job's ranks are one checkpoint with whole tensors. Name their folder, or give a
 * pattern such as "optim_rank_{rank}.pt". SD_CAUSE_BROKEN_SET if a rank is missing, repeated or
 * foreign, or if replicas differ; SD_CAUSE_PART_OF_MODEL if they cannot be merged exactly. */
SD_API sd_status sd_checkpoint_open(sd_checkpoint **out, const char *path,
                                    const sd_open_options *options, sd_error *err);

/* The same for a file's bytes in memory. They are not copied, and must outlive the checkpoint and
 * every dictionary or checkpoint that was given its tensors. */
SD_API sd_status sd_checkpoint_open_memory(sd_checkpoint **out, const void *data, size_t size,
                                           const sd_open_options *options, sd_error *err);

/* Starts a checkpoint whose root is an empty dict. */
SD_API sd_status sd_checkpoint_new(sd_checkpoint **out, sd_error *err);

SD_API void sd_checkpoint_free(sd_checkpoint *checkpoint);

SD_API sd_format sd_checkpoint_format(const sd_checkpoint *checkpoint);
SD_API const sd_value *sd_checkpoint_root(const sd_checkpoint *checkpoint);

/* What the checkpoint came in, the outermost if there were several: "pipe", "gzip", or a "zip" or
 * "tar" archive. NULL if the path was the checkpoint itself. Saving never restores a wrapping. */
SD_API const char *sd_checkpoint_wrapping(const sd_checkpoint *checkpoint);

/* A warning for the user about what the file holds but the checkpoint's root does not, such as a
 * TorchScript archive's constants. NULL if there is none. The text is safe to print. */
SD_API const char *sd_checkpoint_caveat(const sd_checkpoint *checkpoint);

/* The parts of the input that are not in the checkpoint, such as a model's code, an archive's other
 * members or a further save in the same file. NULL past the end. */
SD_API const sd_omission *sd_checkpoint_unread(const sd_checkpoint *checkpoint, size_t index);

/* The texts are lent for the call, and are not safe to print. */
typedef void sd_metadata_fn(void *context, const char *name, const char *text, size_t size);

/* Gives each string in the metadata of a safetensors file, or of shards and their index. */
SD_API sd_status sd_checkpoint_list_metadata(const sd_checkpoint *checkpoint, sd_metadata_fn *found,
                                             void *context, sd_error *err);

/* Sets such a string. Only safetensors and an index can store it. */
SD_API sd_status sd_checkpoint_set_metadata(sd_checkpoint *checkpoint, const char *name,
                                            const char *text, sd_error *err);

/* One rank's file, which holds only a part of a model. */
typedef struct sd_rank {
    uint64_t number;
    uint64_t count;  /* of all ranks; 0 if it is not known */
    const char *set; /* a path that opens them all as one checkpoint, or NULL */
} sd_rank;

/* NULL for a whole checkpoint. Such a file's keys and devices can be edited, but a save that would
 * make it pass for a model fails with SD_CAUSE_PART_OF_MODEL. */
SD_API const sd_rank *sd_checkpoint_rank(const sd_checkpoint *checkpoint);

/* Pages read through sd_tensor_data() count as resident memory. This hands them back to the file
 * cache, so a loader that calls it every few tens of megabytes stays small. Pointers stay valid, so
 * other threads may go on reading. Memory that the caller supplied is left alone. */
SD_API void sd_checkpoint_drop_pages(const sd_checkpoint *checkpoint);

/* Lends the selected value through *value. */
SD_API sd_status sd_checkpoint_select(const sd_checkpoint *checkpoint, const char *selection,
                                      const sd_value **value, sd_error *err);

/* Each stores a value at path, which is spelled like a selection. Its last step is a key of a dict,
 * new or existing, or a position in a list, where the length or "-" appends. An empty path replaces
 * the root. Missing dicts on the way are created:
 *
 *     sd_checkpoint_set_float(checkpoint, "optimizer/lr", 0.1, &err);
 *
 * A new key is always a string. build.h makes other keys, such as an optimizer's integers.
 *
 * A tensor or value may come from anywhere and need not outlive the call: its description is
 * copied and its bytes are shared. sd_checkpoint_set_empty() takes SD_KIND_NONE, SD_KIND_LIST or
 * SD_KIND_DICT. */
SD_API sd_status sd_checkpoint_set_bool(sd_checkpoint *checkpoint, const char *path, bool value,
                                        sd_error *err);
SD_API sd_status sd_checkpoint_set_int(sd_checkpoint *checkpoint, const char *path, int64_t value,
                                       sd_error *err);
SD_API sd_status sd_checkpoint_set_float(sd_checkpoint *checkpoint, const char *path, double value,
                                         sd_error *err);
SD_API sd_status sd_checkpoint_set_string(sd_checkpoint *checkpoint, const char *path,
                                          const char *utf8, sd_error *err);
SD_API sd_status sd_checkpoint_set_tensor(sd_checkpoint *checkpoint, const char *path,
                                          const sd_tensor *tensor, sd_error *err);
SD_API sd_status sd_checkpoint_set_value(sd_checkpoint *checkpoint, const char *path,
                                         const sd_value *value, sd_error *err);
SD_API sd_status sd_checkpoint_set_empty(sd_checkpoint *checkpoint, const char *path, sd_kind kind,
                                         sd_error *err);

/* Called for each thing that the chosen format cannot store. The text is safe to print. */
typedef void sd_notice_fn(void *context, const char *text);

/* Called for each file that a save wrote, once all have their final names. An index comes last. */
typedef void sd_written_fn(void *context, const char *path);

typedef struct sd_save_options {
    size_t struct_size;
    sd_format format;
    bool replace; /* otherwise an existing file gives SD_ERR_EXISTS */
    bool dry_run; /* make every check that needs no writing, then stop */
    const sd_work_options *work;
    sd_notice_fn *notice;
    void *context; /* for every callback but that of work */
    sd_written_fn *written;
    uint64_t max_shard_size; /* unless 0, write shards of at most this many bytes of tensors */
    /* Consent to leave out weights that the output cannot hold; else SD_ERR_CONFLICT. */
    bool skip_unsupported;
    /* Called for each part of the input that the output lacks, unless an edit was asked to drop it.
     */
    sd_omission_fn *left_out;
    /* Called for each file that a save from a folder to a folder copies beside the weights. */
    sd_written_fn *copied;
} sd_save_options;

/* Writes a whole file or nothing: the file is made beside path and takes its name when complete.
 * One that replaces another is flushed to disk first and keeps the old permissions; a symbolic
 * link is itself replaced. path may be the file that the checkpoint was opened from, or one that it
 * has tensors from; SD_CAUSE_CHANGED if another program has changed or replaced that file since.
 * convert.h says how path and the options choose the format, and how shards are written. */
SD_API sd_status sd_checkpoint_save(const sd_checkpoint *checkpoint, const char *path,
                                    const sd_save_options *options, sd_error *err);

/* Call this before sd_checkpoint_save() if the input must survive. It fails with
 * SD_CAUSE_OUTPUT_IS_INPUT if that save would replace the file, archive or index that the
 * checkpoint was opened from, the set that this file is a shard of, or a file that it has tensors
 * from, however the paths are spelled. No save replaces one of its shards, except with their index.
 */
SD_API sd_status sd_checkpoint_guard_input(const sd_checkpoint *checkpoint, const char *path,
                                           const sd_save_options *options, sd_error *err);

/* Saves to the file that the checkpoint was opened from, in its format. If only the description
 * changed, a zip file is patched: no tensor data is read or written, and the old description stays
 * in the file, unused. Any other file, and one that is a link or has other hard links, is replaced
 * as by sd_checkpoint_save(). Even if the process is killed, the file loads as wholly old or wholly
 * new. It fails with SD_CAUSE_CHANGED if the file or a shard changed since it was opened, and with
 * SD_CAUSE_LOCKED while another program holds its flock(2) lock. statedict(7) says which changes
 * can go unnoticed. */
SD_API sd_status sd_checkpoint_save_in_place(const sd_checkpoint *checkpoint,
                                             const sd_save_options *options, sd_error *err);

/* Checks, before any edit, that the checkpoint could be saved in place. A read-only format, and any
 * wrapping such as gzip, give SD_ERR_UNSUPPORTED. */
SD_API sd_status sd_checkpoint_can_save_in_place(const sd_checkpoint *checkpoint, sd_error *err);

/* What sd_checkpoint_check() read. */
typedef struct sd_check_totals {
    uint64_t storages;
    uint64_t bytes;
    uint64_t unchecked_storages; /* read, but the file records no CRC for them */
} sd_check_totals;

/* Reads every storage in the selection and checks its CRC. Damage gives SD_ERR_CHECKSUM and names
 * a tensor. totals may be NULL. */
SD_API sd_status sd_checkpoint_check(const sd_checkpoint *checkpoint, const char *selection,
                                     const sd_work_options *work, sd_check_totals *totals,
                                     sd_error *err);

/* Fails with SD_CAUSE_DAMAGED if a diagnosis would find damage in data that has no checksum, such
 * as the zeros at the end of an unfinished download. It reads next to nothing of a sound file, and
 * sees through edits. Every save makes this check, and the result of a repair passes it. */
SD_API sd_status sd_checkpoint_check_visible(const sd_checkpoint *checkpoint, sd_error *err);

/* Call this before taking the checkpoint for a whole model. It fails with SD_CAUSE_PART_OF_MODEL if
 * it is one rank's share, and with SD_CAUSE_LOSES_WEIGHTS if an edit had to leave out weights. */
SD_API sd_status sd_checkpoint_guard_whole(const sd_checkpoint *checkpoint, sd_error *err);

SD_END_DECLS

#endif
