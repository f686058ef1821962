/* List all checkpoints in an input: the files of a folder, the members of an archive, and the saves
 * in one file, at any depth. A set of shards or a distributed checkpoint is one member. */
#ifndef STATEDICT_CONTENTS_H
#define STATEDICT_CONTENTS_H

#include <statedict/checkpoint.h>

SD_BEGIN_DECLS

typedef struct sd_contents sd_contents;

/* The names are as the input has them, so sd_text_escape() must make them safe to print. */
typedef struct sd_member {
    const char *name; /* for sd_open_options.member, such as "unet/model.safetensors" or "2" */
    /* NULL for a checkpoint, which may be damaged. Otherwise it says what the member is, such as
     * "a file in the archive". Of a folder's other files, only those that may hold weights in
     * another format are listed. */
    const char *what;
    bool is_usual;     /* it is the checkpoint that opens when no member is chosen */
    bool has_checksum; /* it is no checkpoint, and sd_contents_check() can check it */
    /* The path of the file that it lies in, which is the input unless that is a folder, and its
     * name as a member of that file. The name is NULL if the path alone opens it. */
    const char *file;
    const char *name_in_file;
} sd_member;

/* Reads no tensor data, except that it unpacks what is compressed, and it uses up a pipe. It heeds
 * the limits of the options, and not their member. An ordinary file has the one member "1". So has
 * a file that is no checkpoint or too damaged to search: opening that member says what is wrong. */
SD_API sd_status sd_contents_new(sd_contents **out, const char *path,
                                 const sd_open_options *options, sd_error *err);
SD_API void sd_contents_free(sd_contents *contents);

/* NULL past the end. */
SD_API size_t sd_contents_count(const sd_contents *contents);
SD_API const sd_member *sd_contents_at(const sd_contents *contents, size_t index);

/* Reads a member that has_checksum, and fails with SD_CAUSE_DAMAGED if it does not match. */
SD_API sd_status sd_contents_check(const sd_contents *contents, size_t index, sd_error *err);

SD_END_DECLS

#endif
