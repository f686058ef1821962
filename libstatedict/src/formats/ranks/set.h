/* The files of a job's ranks, read as one checkpoint. Each is opened in turn and then let go, so
 * only the descriptions of its pieces stay in memory. */
#ifndef SD_FORMATS_RANKS_SET_H
#define SD_FORMATS_RANKS_SET_H

#include "formats/ranks/names.h"
#include "formats/shared/assembly.h"

typedef struct sd_rank_file {
    const char *name; /* within the set's folder */
    uint64_t number;
} sd_rank_file;

typedef SD_VECTOR(sd_rank_file) sd_rank_files;

typedef struct sd_rank_set {
    sd_set_kind kind;
    const char *folder;    /* with its slash; empty for the current one */
    sd_rank_files files;   /* in the order of their numbers */
    uint64_t stated_count; /* of ranks, in the names; may be 0 */
    bool is_vouched_for;   /* the user gave the pattern */
    sd_arena arena;
} sd_rank_set;

/* Finds the files that a pattern stands for. Call sd_rank_set_free() afterwards, whatever the
 * result. */
sd_status sd_rank_set_find(sd_rank_set *set, const char *pattern, sd_error *err);
void sd_rank_set_free(sd_rank_set *set);

/* The same among the listed files of a folder. False if memory ran out. */
bool sd_rank_set_match(sd_rank_set *set, const char *pattern, const sd_folder_list *files);

/* Fails unless there is one file for each of count ranks. A count of 0 goes by the last file. */
sd_status sd_check_ranks(const sd_checkpoint *whole, const sd_rank_files *files, uint64_t count,
                         sd_error *err);

/* Reads a file in the set's folder, and makes it an input of the whole. Free *out afterwards,
 * whatever the result. */
sd_status sd_open_rank(sd_checkpoint **out, sd_checkpoint *whole, const sd_rank_set *set,
                       const char *name, sd_error *err);

/* For a file that does not belong with the others. */
sd_status sd_fail_foreign_rank(sd_error *err, const sd_checkpoint *whole, const sd_rank_file *file,
                               const char *format, ...) SD_PRINTF(4);

/* Gives the checkpoint its root, its format and its sources. */
sd_status sd_read_set(sd_checkpoint *whole, const char *pattern, bool is_vouched_for,
                      sd_error *err);

/* The readers of each kind. */
sd_status sd_merge_saves(sd_checkpoint *whole, const sd_rank_set *set, sd_error *err);
sd_status sd_merge_llama(sd_checkpoint *whole, const sd_rank_set *set, sd_error *err);
sd_status sd_merge_pieces(sd_checkpoint *whole, const sd_rank_set *set, sd_error *err);

/* Sets the share of a checkpoint that was just read from one file, if that is less than a model. */
sd_status sd_recognize_share(sd_checkpoint *checkpoint, sd_error *err);

/* Whether each rank has its own part of a tensor with this key, in Llama's files. */
bool sd_is_llama_slice(const sd_node *key, const sd_node *value);

/* How many ranks share the model in a file of Llama's; 0 if it does not tell. */
uint64_t sd_count_llama_ranks(const sd_checkpoint *file);

#endif
