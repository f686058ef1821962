/* Writes files that count only through an index that names them, so that whenever the process
 * ends, the index names a complete set: the old one or the new.
 *
 * A rename replaces just one file, and the new files usually want the names of the old. So:
 *
 *     1. the new files take interim names
 *     2. an index of those names replaces the old one; from here on the set is new
 *     3. hard links give the new files their real names as well
 *     4. an index of the real names replaces the interim one, and the interim names go
 *
 * Where no name is taken, the files get their real names at once, and then the index its.
 *
 * The steps of two writers would mix, so each holds the set's lock (lock_file.h) throughout. */
#ifndef SD_IO_OUTPUT_SET_H
#define SD_IO_OUTPUT_SET_H

#include "io/output.h"

typedef struct sd_set_member {
    sd_output output;    /* complete, and open under its real path */
    const char *interim; /* a free path in the same folder */
} sd_set_member;

typedef struct sd_output_set {
    sd_set_member *members;
    size_t count;
    sd_output index;
    sd_output interim_index; /* needed only if a member replaces a file */
    bool stayed_interim;     /* after the commit: the new set is whole, but step 3 or 4 failed */
    /* Called just before step 2, which cannot be undone. It may set what the outputs expect. */
    sd_status (*check)(void *context, sd_error *err);
    void *context;
} sd_output_set;

bool sd_output_set_needs_interim(const sd_output_set *set);

/* After a failure the old set is as it was, unless stayed_interim is set: another program then
 * changed an expected file after step 2. The caller closes every output in any case. */
sd_status sd_output_set_commit(sd_output_set *set, sd_error *err);

#endif
