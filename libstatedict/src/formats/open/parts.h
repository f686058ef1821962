/* An input is a tree. A folder has files, an archive has members, and a file may have several
 * saves; each of those parts may have parts again. A member's name is the names of the parts that
 * lead to it, joined by "/". open.c follows one way down the tree, and contents.c visits all of it.
 *
 * A parameter called input is a checkpoint without content, which gives the limits. */
#ifndef SD_FORMATS_OPEN_PARTS_H
#define SD_FORMATS_OPEN_PARTS_H

#include "formats/format.h"
#include "formats/torch_zip/records.h"

/* An archive can be made to hold itself. */
enum { SD_MOST_LAYERS = 4 };

typedef enum sd_part_kind {
    SD_PART_OTHER,   /* settings, a header, or weights in a format that we do not read */
    SD_PART_SUSPECT, /* it may be a checkpoint, but is packed, unreadable or only named as one */
    SD_PART_CHECKPOINT
} sd_part_kind;

typedef struct sd_part {
    sd_part_kind kind;
    const char *name;
    const char *what; /* a constant, for messages */
    sd_bytes *bytes;  /* NULL in a folder, and for a checkpoint that lies unpacked in a zip */
    bool is_final;    /* it is one save, to be read without looking for parts in it */
    bool only_values; /* it is a save without tensors or other objects */
    bool is_set;      /* of ranks; its name ends in their pattern */
    bool is_nested;   /* it is a value in the pickle of the save before it */
} sd_part;

typedef enum sd_parts_in { SD_IN_FOLDER, SD_IN_ARCHIVE, SD_IN_FILE } sd_parts_in;

/* A zeroed one is empty. Call sd_parts_free() after any function that fills one. */
typedef struct sd_parts {
    sd_parts_in container;
    const char *wrapping; /* an archive's format */
    SD_VECTOR(sd_part) list;
    size_t checkpoints; /* the parts that are not SD_PART_OTHER */
    const char *usual;  /* the name of the one to open when none is chosen; may be NULL */
    const char
        *latest; /* the subfolder that a file such as "latest" names, if that has no usual one */
    sd_records records; /* of a zip archive */
    sd_map names;
    sd_arena arena;
} sd_parts;

/* Copies the name, numbers it if it is taken, and takes over the bytes, also after a failure. */
sd_status sd_parts_add(sd_parts *parts, sd_text name, sd_part part, sd_error *err);
void sd_parts_free(sd_parts *parts);

/* NULL if there is none of that name. */
const sd_part *sd_parts_find(const sd_parts *parts, sd_text name);

/* Whether a failure says nothing of the content, so that a search for parts cannot go on. */
static inline bool sd_stops_search(sd_status status)
{
    return status == SD_ERR_MEMORY || status == SD_ERR_IO;
}

/* Sets the kind of a file in an archive or folder, and what it is, by its name and its bytes.
 * what is NULL for one that holds no weights. */
sd_status sd_classify(sd_part *part, const sd_checkpoint *input, sd_text name, sd_bytes *bytes,
                      sd_error *err);

/* Finds the parts of a source that is not compressed. It finds none if the source is just one save,
 * or in a format without parts, or no checkpoint. */
sd_status sd_divide(sd_parts *parts, const sd_checkpoint *input, sd_source *source, sd_error *err);

/* The content of a part of an archive or a file. */
sd_status sd_part_open(sd_source **out, sd_parts *parts, const sd_part *part,
                       const sd_checkpoint *input, sd_error *err);

/* A checkpoint without content that has the source, which may be NULL, and the input's limits. */
sd_status sd_checkpoint_like(sd_checkpoint **out, const sd_checkpoint *input, sd_source *source,
                             sd_error *err);

sd_status sd_fail_layers(sd_error *err, const char *name);

/* choose.c */

/* Whether a file of this name is known to hold only a part of a model. */
bool sd_is_part_name(const char *name);

/* Sets parts->usual if there is only one checkpoint, and it is no slice of a model. */
void sd_choose_only_checkpoint(sd_parts *parts);

/* Each offers the checkpoints among the parts, with prefix before their names. The first says why
 * there is no usual one. */
sd_status sd_fail_no_usual(sd_error *err, const sd_parts *parts, const char *input, sd_text prefix);
sd_status sd_fail_no_member(sd_error *err, const sd_parts *parts, const char *input, sd_text prefix,
                            const char *member);

/* Names the parts other than the one that is read. kept says whether the reader keeps what follows
 * its save, and chosen whether the user picked the part. */
sd_status sd_add_unread_parts(sd_checkpoint *checkpoint, const sd_parts *parts, const sd_part *read,
                              sd_text prefix, bool kept, bool chosen, sd_error *err);

/* archive.c: both leave parts->wrapping NULL for a checkpoint in the zip or tar format. */
sd_status sd_list_zip(sd_parts *parts, const sd_checkpoint *input, sd_source *source,
                      sd_error *err);
sd_status sd_list_tar(sd_parts *parts, const sd_checkpoint *input, sd_source *source,
                      sd_error *err);

/* folder.c: the files and distributed checkpoints at any depth, apart from the shards of an index
 * and from files that hold no weights. If the folder has a usual checkpoint, a listing that need
 * not be complete looks only at so many files. */
sd_status sd_list_folder(sd_parts *parts, const sd_checkpoint *input, const char *folder,
                         bool complete, sd_error *err);

/* usual.c: sets parts->usual to the checkpoint that a loader would take from the top of a folder,
 * if there is one. The second also looks deeper, and for sets of ranks. It is false if memory ran
 * out. */
void sd_choose_preferred(sd_parts *parts, const char *folder);
bool sd_choose_usual(sd_parts *parts, const char *folder);

/* Says why a folder with these parts has no usual checkpoint. */
sd_status sd_fail_folder(sd_error *err, const sd_parts *parts, const char *folder, sd_text prefix);

/* NULL if memory ran out. */
const char *sd_join_path(sd_arena *arena, const char *folder, sd_text name);

/* The path of the file that a part of a folder is read from. It is set also after a failure, unless
 * memory ran out. */
sd_status sd_folder_entry(const char **path, sd_arena *arena, const char *folder, sd_text name,
                          sd_error *err);

/* gunzip.c: "gzip", "zlib", or NULL for a file that is not compressed. */
const char *sd_compression_of(sd_text head);
sd_status sd_gunzip(sd_source **out, const sd_checkpoint *checkpoint, const sd_source *source,
                    sd_error *err);

/* foreign.c: what a file is, if it is of a kind that may hold weights which we cannot read. */
const char *sd_foreign_weights(sd_text head);

/* Whether the few bytes are all that is left of a save. */
bool sd_is_start_of_save(sd_text head);

#endif
