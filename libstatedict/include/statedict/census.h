/* Compares any number of checkpoints, one at a time, and finds those that disagree with the rest.
 *
 * Each checkpoint is read once and reduced to a fingerprint: a string of bytes with a SHA-256 for
 * each of its values, which can be sent to another host. A census collects fingerprints and takes a
 * vote on each path. What counts as equal is as in diff.h. */
#ifndef STATEDICT_CENSUS_H
#define STATEDICT_CENSUS_H

#include <statedict/diff.h>

SD_BEGIN_DECLS

typedef struct sd_fingerprint sd_fingerprint;
typedef struct sd_census sd_census;

/* Give every input the same options; selection_a selects, and may differ. A tolerance, or a listing
 * without hashes, gives SD_ERR_UNSUPPORTED. The result does not depend on the checkpoint. */
SD_API sd_status sd_fingerprint_new(sd_fingerprint **out, const sd_checkpoint *checkpoint,
                                    const sd_diff_options *options, sd_error *err);
SD_API void sd_fingerprint_free(sd_fingerprint *fingerprint);

/* Lends the bytes. They are for sending, not for keeping: another version may refuse them. */
SD_API const void *sd_fingerprint_data(const sd_fingerprint *fingerprint, size_t *size);

SD_API sd_status sd_census_new(sd_census **out, sd_error *err);
SD_API void sd_census_free(sd_census *census);

/* Adds the next input; they are numbered from 0. The bytes need not outlive the call. Damaged ones
 * give SD_ERR_FORMAT and change nothing. After any other failure the census can only be freed. */
SD_API sd_status sd_census_add(sd_census *census, const void *fingerprint, size_t size,
                               sd_error *err);

/* Takes the vote, once, after the last input. The functions below need it. */
SD_API sd_status sd_census_finish(sd_census *census, sd_error *err);

typedef struct sd_census_summary {
    sd_verdict verdict; /* EQUAL, DIFFERENT, PREFIX_ONLY, BATCHNORM_ONLY or OTHER_VALUES_ONLY */
    size_t inputs;
    size_t groups;   /* of inputs that agree in everything */
    size_t outliers; /* inputs that were outvoted at some path */
    size_t ties;     /* disputes without a winner */
    uint64_t tensors;
    uint64_t different_tensors; /* of those */
    uint64_t excused;           /* BatchNorm statistics whose values replicas left out */
    uint64_t ignored;           /* members that the patterns left out */
    bool tensors_only;          /* an input was a listing, so other values were not compared */
} sd_census_summary;

SD_API const sd_census_summary *sd_census_summarize(const sd_census *census);

/* Groups are numbered from 0, largest first, then by their first input. SIZE_MAX past the end. */
SD_API size_t sd_census_group(const sd_census *census, size_t input);
SD_API bool sd_census_is_outlier(const sd_census *census, size_t input);

/* A path at which the inputs do not all agree. */
typedef struct sd_dispute {
    const sd_path *path; /* as in the first input that has it; for a prefix, that of the dict */
    size_t sides;        /* at least 2 */
    uint64_t keys;       /* for a prefix, how many keys have it; otherwise 0 */
    bool is_tensor;      /* in some input */
    bool is_tie;         /* the two largest sides are equally large; otherwise side 0 wins */
} sd_dispute;

/* The inputs that agree at a disputed path. Sides are ordered like groups. */
typedef struct sd_side {
    size_t inputs;
    /* How it differs from side 0, which stands for A; for side 0 itself, how side 1 does. */
    sd_difference_kind kind;
    /* Its value as by sd_value_describe(), or its prefix; safe to print. NULL if it lacks the key.
     */
    const char *description;
} sd_side;

/* 0 if all inputs are equal. */
SD_API size_t sd_census_count(const sd_census *census);

/* In file order. Both give NULL past the end. */
SD_API const sd_dispute *sd_census_at(const sd_census *census, size_t dispute);
SD_API const sd_side *sd_census_side(const sd_census *census, size_t dispute, size_t side);

/* The side that an input is on. SIZE_MAX if it has no vote, as when it lacks the whole dict. */
SD_API size_t sd_census_side_of(const sd_census *census, size_t dispute, size_t input);

SD_END_DECLS

#endif
