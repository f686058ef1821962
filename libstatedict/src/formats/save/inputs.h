/* The files behind a checkpoint, found by any path that leads to them. A save asks here before it
 * replaces or removes a file. */
#ifndef SD_FORMATS_SAVE_INPUTS_H
#define SD_FORMATS_SAVE_INPUTS_H

#include "formats/format.h"

typedef enum sd_input_role {
    SD_INPUT_MAIN,    /* the file, archive or index that was opened */
    SD_INPUT_PART,    /* a shard, or a rank's file */
    SD_INPUT_BORROWED /* another checkpoint's file, from which it was given tensors */
} sd_input_role;

typedef struct sd_input {
    sd_input_role role;
    sd_source *source; /* NULL for a file of which only the name is known */
} sd_input;

typedef struct sd_inputs {
    SD_VECTOR(sd_input) files;
    sd_map by_identity; /* of each file, and of each name within its folder */
    sd_map by_address;  /* of each source */
    sd_arena keys;
} sd_inputs;

/* Call sd_inputs_free() afterwards, whatever the result. */
sd_status sd_inputs_find(sd_inputs *inputs, const sd_checkpoint *checkpoint, sd_error *err);
void sd_inputs_free(sd_inputs *inputs);

/* The input that path leads to, or whose name it is. NULL if there is none. */
const sd_input *sd_inputs_at(const sd_inputs *inputs, const char *path);

/* If the output would replace an input, checks that this is still what was read, and has the commit
 * check it again. One that has been removed may be written anew. */
sd_status sd_inputs_guard_output(const sd_inputs *inputs, sd_output *output, sd_error *err);

/* Fails if one of the checkpoint's own files is no longer what was read. */
sd_status sd_inputs_check_own(const sd_inputs *inputs, sd_error *err);

/* After a commit, so that the next save knows the file as ours. */
void sd_inputs_note_written(const sd_inputs *inputs, const sd_output *output);

sd_status sd_fail_part_of_input(const char *path, sd_error *err);

/* Whether path leads to the source's file. source may be NULL. */
bool sd_path_is_source(const char *path, const sd_source *source);

#endif
