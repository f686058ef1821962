/* The one way to write a file: beside its target, taking the target's name only when complete. */
#ifndef SD_IO_OUTPUT_H
#define SD_IO_OUTPUT_H

#include "base/error.h"
#include "os/os.h"

/* Stands among errno values for a file that another program has changed. */
enum { SD_NOT_AS_EXPECTED = -1 };

typedef struct sd_output {
    const char *path; /* lent */
    int fd;
    char *folder;
    char *temporary; /* NULL while the file has no name */
    bool replaces;   /* a file is at path already */
    /* If its kind is set before the commit, only this file may be replaced, and only unchanged. */
    sd_file_info expected;
    sd_file_info written; /* set by the commit */
} sd_output;

/* Says whether path could be written, without creating anything. */
sd_status sd_output_check(const char *path, bool replace, sd_error *err);

/* Call sd_output_close() afterwards, whatever the result. */
sd_status sd_output_open(sd_output *output, const char *path, bool replace, sd_error *err);

/* Gives the complete file its name. */
sd_status sd_output_commit(sd_output *output, sd_error *err);

/* The steps of a commit of several files: see output_set.h. */
sd_status sd_output_flush(const sd_output *output, sd_error *err);
void sd_output_flush_folder(const sd_output *output);

/* Flushes a complete file and frees its descriptor. It waits under a hidden name for its commit. */
sd_status sd_output_park(sd_output *output, sd_error *err);

/* Makes the output's path one more name of a file in the same folder, replacing what is there.
 * Returns 0, an errno value or SD_NOT_AS_EXPECTED. */
int sd_output_link(const sd_output *output, const char *file);

/* Without a commit, leaves no trace. */
void sd_output_close(sd_output *output);

/* A hidden, random path in the folder, which the caller frees. NULL if memory ran out. */
char *sd_temporary_name(const char *folder);

/* Removes the file at path if it is the expected one, unchanged, and says whether it did. */
bool sd_remove_expected(const char *path, sd_file_info expected);

/* The caller frees these too. NULL if memory ran out. */
char *sd_folder_of(const char *path);
char *sd_path_beside(const char *path, const char *name);

/* For a file that a save leaves alone, since it is no longer what was read. */
sd_status sd_fail_outdated(const char *path, sd_error *err);
sd_status sd_fail_locked(const char *path, sd_error *err);

#endif
